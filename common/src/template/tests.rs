use super::*;
use crate::input::Input;
use std::process::Command;

fn values(input: &Input) -> Values<'_> {
    Values {
        input,
        number: 7,
        round: 2,
        output: Path::new("/o"),
        checkpoint: Path::new("/c"),
        staged: &[],
        previous: None,
        is_warm: false,
    }
}

fn recipe(words: &[&str], shell: bool) -> Recipe {
    Recipe { command: words.iter().map(|&word| word.into()).collect(), shell, ..Recipe::default() }
}

fn shown(words: &[&str], input: &Input) -> String {
    values(input).shown(&recipe(words, false)).to_string()
}

#[test]
fn path_placeholders() {
    let cases = [
        ("a/b.c/d.tar.gz", "d.tar.gz a/b.c a/b.c/d.tar d.tar"),
        ("name", "name . name name"),
        ("/top", "top / /top top"),
        ("v1.0/scan", "scan v1.0 v1.0/scan scan"),
        ("runs/scan/", "scan runs runs/scan/ scan"),
    ];
    for (path, expected) in cases {
        let input = Input::value_of(path.as_bytes()).unwrap();
        assert_eq!(shown(&["{/}", "{//}", "{.}", "{/.}"], &input), expected);
    }
}

#[test]
fn the_input_is_appended_unless_a_placeholder_stands_for_it() {
    let input = Input::value_of(b"x").unwrap();
    assert_eq!(shown(&["f", "{out}/{#}", "{round}{checkpoint}"], &input), "f /o/7 2/c x");
    assert_eq!(shown(&["f", "--in={}"], &input), "f --in=x");
    assert_eq!(shown(&["f"], &Input::default()), "f");
    let row = Input::row([("file", "a.h5"), ("rate", "007")]).unwrap();
    assert_eq!(shown(&["f"], &row), "f a.h5 007");
    assert_eq!(shown(&["f", "{rate}", "{.}"], &row), "f 007 a");
}

#[test]
fn other_braces_and_braces_in_values_are_left_alone() {
    let input = Input::value_of(b"{out}").unwrap();
    let argv = values(&input).argv(&recipe(&["${out}", "{a,b}", "{\"k\": {}}", "${}{"], false));
    assert_eq!(argv, ["${out}", "{a,b}", "{\"k\": {out}}", "${}{"].map(Text::from));
}

#[test]
fn bash_gets_any_value_unchanged_inside_any_quoting() {
    let lines = [
        "printf %s {}",
        "printf %s \"{}\"",
        "# don't\n# \"\nprintf %s {} # it's",
        "printf %s '{}'",
        "printf %s $'{}'",
        "printf %s \"$(printf %s {})\"",
        "printf %s \"$(printf %s \"{}\")\"",
        ": \\' \"'\" $((1 + (2))); (printf %s {})",
    ];
    let parts = [
        "'",
        "\"",
        "$(echo ran)",
        "`echo ran`",
        "\\",
        " ",
        ";",
        "*",
        "\nx",
        "$HOME",
        "é",
        "~",
        ")",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..25 {
        let value: String = (0..6).map(|_| parts[random.usize(..parts.len())]).collect();
        let input = Input::value_of(value.as_bytes()).unwrap();
        for line in lines {
            let (values, recipe) = (values(&input), recipe(&[line], true));
            for script in [values.argv(&recipe).pop().unwrap(), values.shown(&recipe)] {
                let output = Command::new("bash").arg("-c").arg(script.os()).output().unwrap();
                assert_eq!(String::from_utf8_lossy(&output.stdout), value, "{script}");
            }
        }
    }
}

#[test]
fn a_line_fails_with_any_of_its_commands_but_one_whose_reader_has_had_enough() {
    let run = |line: &str, runs_its_input: bool| {
        let input = Input::value_of(line.as_bytes()).unwrap();
        let recipe = Recipe { runs_its_input, no_placeholders: true, ..recipe(&[line], true) };
        let argv = values(&input).argv(&recipe);
        let output = Command::new("bash").args(argv[1..].iter().map(Text::os)).output().unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap().replace('\n', " "),
        )
    };
    for (line, code, printed) in [
        ("(exit 3) | cat", 3, ""),
        ("echo a | (exit 4) | cat; echo b", 4, ""),
        ("false; echo b", 1, ""),
        ("for n in 1 2; do false; echo $n; done | cat", 1, ""),
        ("f() { false; echo a; }; f | cat", 1, ""),
        ("set +e; { false; echo a; } | cat", 0, "a "),
        ("x=$( (exit 5) | cat); echo b", 5, ""),
        ("false | cat || echo caught", 0, "caught "),
        ("! false | cat && echo not", 0, "not "),
        ("yes | head -1", 0, "y "),
        ("yes | cat | head -1 && echo b; echo c", 0, "y b c "),
        ("yes 2>&1 |& head -1", 0, "y "),
        ("while :; do echo a; done | head -1", 0, "a "),
        ("echo \"$(yes | head -1)\" `yes n | head -1`; x=$(yes | head -1); echo $x", 0, "y n y "),
        ("if yes | grep -q y; then echo found; fi", 0, "found "),
        ("cd / && yes 2>/dev/null | { head -1; pwd; } && pwd", 0, "y / / "),
        ("true || echo a >&2 | echo b; A=1 printenv A | cat", 0, "1 "),
        ("yes | # a comment\nhead -1", 0, "y "),
        ("cat <<E | tr a b\na\nE\ncat <<<c | cat", 0, "b c "),
        ("case a in b|a) [[ a =~ a|b ]] && echo 'a|b' $((1|2)) \\|;; esac", 0, "a|b 3 | "),
    ] {
        assert_eq!(run(line, false), (code, printed.to_owned()), "{line}");
    }
    assert_eq!(run("false; yes | head -1", true), (0, "y ".into()));
    assert_eq!(run("{ false; echo a; exit 6; } | cat", true), (6, "a ".into()));
}
