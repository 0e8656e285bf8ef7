//! Every command and option, hidden ones too: scripts and queued pilots depend on them.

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
    list(&crate::verbs::examples::command(), "scavenge", &mut lines);
    lines.sort();
    insta::with_settings!({snapshot_path => "../tests/snapshots", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("interface", lines.join("\n"));
    });
}
