use super::*;
use scavenge_common::input::InputRef;

fn values(inputs: InputList) -> Vec<Text> {
    inputs.iter().map(|input| input.value().into()).collect()
}

fn listed(file: &[u8]) -> Vec<Text> {
    values(list::parse(decode(file.to_vec()).unwrap(), &mut ReadContext::default()).unwrap())
}

/// Reads a table. Returns its rows as JSON and the warnings, or else why it was refused.
fn read_table(file: &[u8], wanted: &[&str]) -> Result<(String, Vec<String>), String> {
    let wanted: Vec<String> = wanted.iter().map(|name| name.to_string()).collect();
    let mut reading = ReadContext { wanted: &wanted, ..ReadContext::default() };
    let inputs = decode(file.to_vec()).and_then(|text| table::parse(text, &mut reading));
    let json = |input: &InputRef| serde_json::Value::from(input.fields_json()).to_string();
    let rows = inputs.map_err(|problem| problem.cause)?.iter().map(json).collect();
    Ok((rows, reading.remarks.into_iter().map(|remark| remark.cause).collect()))
}

fn rows(file: &[u8]) -> Result<String, String> {
    read_table(file, &[]).map(|(rows, _)| rows)
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_list_reads_the_same_however_it_was_saved() {
    let files: [&[u8]; 7] = [
        "scan 1\né\n".as_bytes(),
        "\u{feff}scan 1\r\né".as_bytes(),
        "scan 1\ré\r".as_bytes(),
        "# inputs\n\n  scan 1\t\n\u{feff}é\u{a0}\n".as_bytes(),
        "\"scan 1\"\né".as_bytes(),
        "scan 1\0é\0".as_bytes(),
        &utf16("\u{feff}scan 1\r\né\r\n"),
    ];
    for file in files {
        assert_eq!(listed(file), ["scan 1", "é"].map(Text::from), "{file:?}");
    }
}

#[test]
fn another_encoding_is_refused_by_name_unless_it_is_a_files_own() {
    type Parser = fn(Vec<u8>, &mut ReadContext) -> Result<InputList, Problem>;
    let refusal = |parse: Parser, file: &[u8]| {
        let problem = decode(file.to_vec())
            .and_then(|it| parse(it, &mut ReadContext::default()))
            .unwrap_err();
        assert!(problem.hint.contains("as UTF-8"));
        problem.cause
    };
    for parse in [list::parse as Parser, table::parse] {
        assert_eq!(refusal(parse, b"file\r\ncaf\xe9\r\n"), "line 2 is not UTF-8 text");
    }
    let little = utf16("scan 1\r\né\r\n");
    let big = Vec::from_iter(little.chunks(2).flat_map(|two| [two[1], two[0]]));
    for parse in [list::parse as Parser, table::parse, commands::parse] {
        assert!([&little, &big].iter().all(|file| refusal(parse, file).contains("UTF-16 without")));
        assert_eq!(refusal(parse, b"\xff\xfea\0b"), "it is damaged UTF-16");
    }
    let folder = tempfile::tempdir().unwrap();
    let name = Text::from(folder.path().join(Text::from(&b"caf\xe9"[..]).path()));
    std::fs::write(name.path(), "").unwrap();
    for mark in ["", "\u{feff}"] {
        let list = [mark.as_bytes(), name.bytes(), b"\n"].concat();
        assert_eq!(listed(&list), std::slice::from_ref(&name));
    }
}

#[test]
fn a_line_is_mended_only_if_that_makes_it_the_path_of_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_str().unwrap();
    let in_folder =
        |form: &[u8]| form.split(|&it| it == b'@').collect::<Vec<_>>().join(root.as_bytes());
    for name in ["café", "run #2"] {
        std::fs::write(folder.path().join(name), "").unwrap();
    }
    let forms: [&[u8]; 4] = [
        "@/café  # redo".as_bytes(),
        "'@/café'".as_bytes(),
        "@\\café".as_bytes(),
        "@/café,,".as_bytes(),
    ];
    for form in forms {
        assert_eq!(listed(&in_folder(form)), [Text::from(folder.path().join("café"))], "{form:?}");
    }
    for form in [&b"@/run #2"[..], b"@/other # redo", b"'a'", b"a\\b", b"1,"] {
        assert_eq!(listed(&in_folder(form)), [Text::from(in_folder(form))]);
    }
    let mut reading = ReadContext::default();
    list::parse(b"a\nb # redo".to_vec(), &mut reading).unwrap();
    assert_eq!(reading.remarks[0].cause, "line 2 is one input, with its #: b # redo");
}

#[test]
fn the_few_paths_that_are_missing_are_named() {
    let causes = |file: &[u8]| -> Vec<String> {
        let inputs = table::parse(file.to_vec(), &mut ReadContext::default()).unwrap();
        paths::missing(&inputs, |path| path.starts_with("in"))
            .into_iter()
            .map(|it| it.cause)
            .collect()
    };
    let named = "most inputs in column file are paths that exist, but not 1 of them:\nim/b";
    assert_eq!(causes(b"n,file\n1,in/a\n2,im/b\n3,in/c\n4,\n"), [named]);
    assert!(causes(b"file\nin/a\nin/b").is_empty() && causes(b"word\nin\nout\nup").is_empty());
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let files: [&[u8]; 14] = [
        "My scans\n\nfile,n\n\"é,1\",007\n".as_bytes(),
        "Scans, of May;;\n;;\nfile;n;\né,1;007;\n".as_bytes(),
        "# made by hand\nfile\tn\né,1\t007\n".as_bytes(),
        ";file;n\n;é,1;007\n".as_bytes(),
        "file;n\n\"é,1\"; \"007\"\nfile;n\n".as_bytes(),
        "file;n\né,1;=\"007\"\n".as_bytes(),
        "file,n\r\"é,1\",007\r".as_bytes(),
        "file,n\n\"é,1\",007\n".as_bytes(),
        "\u{feff}file;n\r\n;\r\né,1;007\r\n".as_bytes(),
        " file \tn\t\né,1\t007\t\n\n".as_bytes(),
        "sep=;\nfile;n\né,1;007".as_bytes(),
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
fn placeholders_find_their_header_whatever_its_place_case_and_spacing() {
    let files: [&[u8]; 4] = [
        b"Learning Rate,SEED\n0.10,1",
        b"Exported,May\nBy,hand\n learning-rate ,Seed\n0.10,1",
        b"Sweep\n\nLearningRate;seed\n0.10;1",
        br#"{"Learning rate": 0.10, "Seed": 1}"#,
    ];
    for file in files {
        assert_eq!(
            read_table(file, &["learning_rate", "seed"]).unwrap().0,
            r#"{"learning_rate":"0.10","seed":"1"}"#
        );
    }
    assert_eq!(read_table(b"Scans\nFile\na", &["file"]).unwrap().0, r#"{"file":"a"}"#);
    assert_eq!(read_table(b"n,N\n1,2", &["n"]).unwrap().0, r#"{"n":"1","N":"2"}"#);
}

#[test]
fn what_may_be_no_input_is_kept_with_a_warning_that_names_its_line() {
    let cases: [(&[u8], &str); 8] = [
        (b"file,n\na,#N/A", "line 2 has a spreadsheet's error in column n: #N/A"),
        (b"Scans\nfile,n\na,1", "took line 2 for the header, and left out what is above it"),
        (b"a,1\nb,2\nc,3", "line 1 looks like an input, not like the names of columns: a, 1"),
        (b"Scans\n\nfile\na", "took line 1 for the header, and line 3 for an input"),
        (b"f,t\nHz,s\n1,2", "line 2 looks like a row of units: Hz, s"),
        (b"file,n\na,1\nb,2\nTotal,9", "line 4 looks like a total or a note: Total, 9"),
        (b"file,n\na,1\nb,2\nc,", "line 4 looks like a total or a note: c"),
        (b"file;rate\na;0,5", "line 2 has a number with a comma in column rate: 0,5"),
    ];
    for (file, warning) in cases {
        assert_eq!(read_table(file, &[]).unwrap().1, [warning]);
    }
    assert_eq!(read_table(b"file,n\n,1", &["file"]).unwrap().1, ["line 2 has no file"]);
    for file in
        [&b"pooling,n\nmax,1\nmean,1\nsum,1"[..], b",file\n0,a\n1,b", b"size,n\nauto,1\n2,1"]
    {
        let (rows, warnings) = read_table(file, &[]).unwrap();
        assert!(
            warnings.is_empty()
                && rows.matches('{').count() == file.split(|it| *it == b'\n').count() - 1
        );
    }
}

#[test]
fn a_doubtful_table_is_refused_with_its_line() {
    let cases: [(&[u8], &str); 11] = [
        (b"a,b\r\n\r\n1,2\r\n3\r\n", "line 4 has 1 cells, but the columns on line 1 are: a, b"),
        (b"a\n1,2\n3,4\n", "line 2 has 2 cells, but the columns on line 1 are: a"),
        (b"a,a\n1,2\n", "line 1 names the column \"a\" twice"),
        (b"a,b\n1,\"2\n3,4\n", "a quote on line 2 is never closed"),
        (b"{\"a\": 1}\n[1]", "invalid type: sequence, expected a map at line 2 column 0"),
        (b"1,2\n3,4", "line 1 looks like an input, not like the names of columns: 1, 2"),
        (b"file,f\n,Hz\na,1", "line 2 looks like a row of units: , Hz"),
        (b"f,t\n[Hz],[s]\n1,2", "line 2 looks like a row of units: [Hz], [s]"),
        (b"file,n\na,1\nb,2\nTotal,3", "line 4 looks like a total: Total, 3"),
        (b"file,n\na,1\nb,2\n,3", "line 4 looks like a total: , 3"),
        (b"file,n\na,1\n\nSource: lab,", "line 4 looks like a note: Source: lab"),
    ];
    for (file, cause) in cases {
        assert_eq!(rows(file), Err(cause.to_owned()));
    }
}

#[test]
fn ranges_take_slurms_forms_and_keep_padding() {
    let inputs = range::parse("08-10, 3,20-30:5%4").unwrap();
    assert_eq!(range::split("[1-9%4]"), Ok(("1-9", Some(4))));
    assert_eq!(values(inputs), ["08", "09", "10", "3", "20", "25", "30"].map(Text::from));
    for bad in ["", "9-1", "1-5:0", "1-9%", "a", "0-18446744073709551615"] {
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
        for inputs in [list::parse, table::parse]
            .map(|parse| parse(text.clone(), &mut ReadContext::default()))
            .into_iter()
            .flatten()
        {
            assert!(inputs.iter().all(|input| !input.is_none() && !input.value().contains(&0)));
        }
    }
}

#[test]
fn any_table_that_is_written_properly_is_read_back_cell_for_cell() {
    let parts = ["a", "é", "0", " ", ",", ";", "\t", "\"", "\n", "{", "#", "="];
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..1000 {
        let columns = &["file", "rate", "seed"][..random.usize(2..=3)];
        let (delimiter, is_crlf) = (b",;\t"[random.usize(..3)], random.bool());
        let mut cell = || {
            format!(
                "x{}y",
                (0..random.usize(..5)).map(|_| parts[random.usize(..12)]).collect::<String>()
            )
        };
        let table: Vec<Vec<String>> =
            (0..4).map(|_| columns.iter().map(|_| cell()).collect()).collect();
        let ending = if is_crlf { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') };
        let mut writer = csv::WriterBuilder::new()
            .delimiter(delimiter)
            .terminator(ending)
            .from_writer(Vec::new());
        writer.write_record(columns).unwrap();
        table.iter().for_each(|row| writer.write_record(row).unwrap());
        let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
        let file =
            if random.bool() { utf16(&format!("\u{feff}{text}")) } else { text.clone().into() };
        let object = |row: &Vec<String>| {
            columns
                .iter()
                .zip(row)
                .map(|(k, v)| (*k, &**v))
                .collect::<serde_json::Value>()
                .to_string()
        };
        assert_eq!(rows(&file), Ok(table.iter().map(object).collect()), "{text:?}");
    }
}

#[test]
fn any_names_survive_print0() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..1000 {
        let mut name = || {
            [&b"./"[..], &Vec::from_iter((0..random.usize(..6)).map(|_| random.u8(1..)))].concat()
        };
        let names = [name(), name(), name()];
        assert_eq!(listed(&[names.join(&0), vec![0]].concat()), names.map(Text::from));
    }
}
