//! Tests that pin every command and option, hidden ones too: scripts and queued pilots
//! depend on them.

use std::collections::BTreeMap;

const OPENING: &str = "\
# All options

This table is made from the program's own `--help`. A `D` is a duration, such as `90s`, `20m` or `4h`.
[The ideas](../ideas.md) explains the words. [Choosing pilots, time and memory](../sizing.md) tells a task's options from a pilot's.

| Option | Commands | Meaning |
|---|---|---|
";

fn list(command: &clap::Command, path: &str, lines: &mut Vec<String>) {
    for arg in command.get_arguments() {
        let short = arg.get_short().map(|it| format!(" -{it}")).unwrap_or_default();
        let variable = arg.get_env().map(|it| format!(" ${}", it.display())).unwrap_or_default();
        let name = arg.get_long().map_or(format!("<{}>", arg.get_id()), |it| format!("--{it}"));
        lines.push(format!("{path} {name}{short}{variable}"));
    }
    for verb in command.get_subcommands() {
        let path = format!("{path} {}", verb.get_name());
        lines.push(path.clone());
        list(verb, &path, lines);
    }
}

#[test]
fn no_command_or_option_goes_away() {
    let mut lines = Vec::new();
    list(&crate::verbs::help::command(), "scavenge", &mut lines);
    lines.sort();
    insta::with_settings!({snapshot_path => "../tests/snapshots", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("interface", lines.join("\n"));
    });
}

/// For each option as it is spelt and explained, the commands that take it.
type CommandsByOption = BTreeMap<(String, String), Vec<String>>;

fn gather(command: &clap::Command, path: &str, takers: &mut CommandsByOption) {
    for arg in command.get_arguments().filter(|it| !it.is_hide_set()) {
        let (Some(long), Some(help)) = (arg.get_long(), arg.get_help()) else { continue };
        let is_repeated = arg.is_global_set() && !path.is_empty();
        if is_repeated || ["help", "version"].contains(&long) {
            continue;
        }
        let defaults = arg.get_default_values().iter().filter(|_| arg.get_action().takes_values());
        let defaults =
            String::from_iter(defaults.map(|it| format!(" [default: {}]", it.display())));
        let taker = if path.is_empty() { "All".into() } else { format!("`{}`", path.trim()) };
        takers.entry((arg.to_string(), format!("{help}{defaults}"))).or_default().push(taker);
    }
    for verb in command.get_subcommands().filter(|it| !it.is_hide_set()) {
        gather(verb, &format!("{path} {}", verb.get_name()), takers);
    }
}

/// Run this test with `UPDATE_EXPECT=1` to rewrite the page.
#[test]
fn the_manual_lists_every_option() {
    let (mut command, mut takers) = (crate::verbs::help::command(), CommandsByOption::new());
    command.build();
    gather(&command, "", &mut takers);
    let row = |((option, help), commands): ((String, String), Vec<String>)| {
        let help = help.replace('|', "\\|").replace('$', "\\$").replace('*', "\\*");
        format!("| `{option}` | {} | {help} |\n", commands.join(", "))
    };
    let rows = String::from_iter(takers.into_iter().map(row));
    expect_test::expect_file!["../docs/reference/options.md"]
        .assert_eq(&format!("{OPENING}{rows}"));
}
