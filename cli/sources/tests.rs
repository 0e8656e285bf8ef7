use super::*;

fn values(inputs: Vec<Input>) -> Vec<Text> {
    inputs.iter().map(|input| input.value().into()).collect()
}

fn rows(file: &[u8]) -> Result<String, String> {
    let inputs =
        decode(file.to_vec()).and_then(|text| table::parse(&text)).map_err(|it| it.cause)?;
    let json = |input: &Input| serde_json::Value::from(input.fields_json()).to_string();
    Ok(inputs.iter().map(json).collect())
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_list_reads_the_same_however_it_was_saved() {
    let files: [&[u8]; 8] = [
        "scan 1\né\n".as_bytes(),
        "\u{feff}scan 1\r\né".as_bytes(),
        "scan 1\ré\r".as_bytes(),
        "# inputs\n\n  scan 1\t\n\u{feff}é\u{a0}\n".as_bytes(),
        "\"scan 1\"\né".as_bytes(),
        "scan 1\0é\0".as_bytes(),
        &utf16("\u{feff}scan 1\r\né\r\n"),
        &utf16("scan 1\r\né\r\n"),
    ];
    for file in files {
        let inputs = list::parse(&decode(file.to_vec()).unwrap()).unwrap();
        assert_eq!(values(inputs), ["scan 1", "é"].map(Text::from), "{file:?}");
    }
    assert_eq!(values(list::parse(b"caf\xe9\n").unwrap()), [Text::from(&b"caf\xe9"[..])]);
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let files: [&[u8]; 8] = [
        "file,n\n\"é,1\",007\n".as_bytes(),
        "\u{feff}file;n\r\n;\r\né,1;007\r\n".as_bytes(),
        " file \tn\t\né,1\t007\t\n\n".as_bytes(),
        "sep=;\nfile;n\né,1;007".as_bytes(),
        b"file;n\n\xe9,1;007",
        &utf16("\u{feff}file\tn\r\né,1\t007\r\n"),
        "{\"file\": \"é,1\", \"n\": \"007\"}\n".as_bytes(),
        "[{\"file\": \"é,1\", \"n\": \"007\"}]".as_bytes(),
    ];
    for file in files {
        assert_eq!(rows(file).unwrap(), r#"{"file":"é,1","n":"007"}"#, "{file:?}");
    }
    assert_eq!(rows(b"{\"rate\": 0.10}").unwrap(), r#"{"rate":"0.10"}"#);
}

#[test]
fn a_doubtful_table_is_refused_with_its_line() {
    let cases: [(&[u8], &str); 6] = [
        (b"a,b\r\n\r\n1,2\r\n3\r\n", "line 4 has 1 cells, but the columns on line 1 are: a, b"),
        (b"My scans\na;b\n1;2\n", "line 2 has 2 cells, but the columns on line 1 are: My scans"),
        (b"My scans,\na,b\n1,2\n", "line 2 has 2 cells, but the columns on line 1 are: My scans"),
        (b"a,a\n1,2\n", "line 1 names the column \"a\" twice"),
        (b"a,b\n1,\"2\n3,4\n", "a quote on line 2 is never closed"),
        (b"{\"a\": 1}\n{\"b\": 1}", "object 2 has other keys than the first, which has a"),
    ];
    for (file, cause) in cases {
        assert_eq!(rows(file), Err(cause.to_owned()));
    }
}

#[test]
fn ranges_take_slurms_forms_and_keep_padding() {
    let inputs = range::parse("08-10, 3,20-30:5").unwrap();
    assert_eq!(values(inputs), ["08", "09", "10", "3", "20", "25", "30"].map(Text::from));
    for bad in ["", "9-1", "1-5:0", "1-9%2", "a", "0-18446744073709551615"] {
        assert!(range::parse(bad).is_err(), "{bad}");
    }
}

#[test]
fn no_file_makes_a_reader_panic() {
    let parts: [&[u8]; 14] = [
        b"a",
        b",",
        b";",
        b"\t",
        b"\n",
        b"\r",
        b"\"",
        b"\0",
        b"{",
        b"[",
        b"\xff\xfe",
        b"\xef\xbb\xbf",
        b"sep=",
        b"\xc3\xa9",
    ];
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..3000 {
        let file: Vec<u8> =
            (0..random.usize(..12)).flat_map(|_| parts[random.usize(..14)]).copied().collect();
        let Ok(text) = decode(file) else { continue };
        for inputs in [list::parse(&text), table::parse(&text)].into_iter().flatten() {
            assert!(inputs.iter().all(|input| !input.is_none() && !input.value().contains(&0)));
        }
    }
}
