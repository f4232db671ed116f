//! `vivarium flags`: the whole command line as a list, which tests compare with each release's.

use clap::Command;

/// A line for each command, argument, flag, value and variable that is not hidden, under each of
/// its names.
pub fn list(command: &Command) -> Vec<String> {
    let mut lines = Vec::new();
    for (position, _) in (1..).zip(command.get_positionals()) {
        lines.push(format!("ARGUMENT{position}"));
    }
    for flag in command.get_arguments().filter(|flag| !flag.is_hide_set()) {
        let longs = flag
            .get_long()
            .into_iter()
            .chain(flag.get_all_aliases().unwrap_or_default());
        let names = longs
            .map(|long| format!("--{long}"))
            .chain(flag.get_short().map(|short| format!("-{short}")));
        for name in names.chain(
            flag.get_env()
                .map(|variable| format!("${}", variable.display())),
        ) {
            if flag.get_action().takes_values() {
                lines.extend(
                    flag.get_possible_values()
                        .iter()
                        .map(|value| format!("{name}={}", value.get_name())),
                );
                lines.push(format!("{name} VALUE"));
            } else {
                lines.push(name);
            }
        }
    }
    for inner in command
        .get_subcommands()
        .filter(|inner| !inner.is_hide_set())
    {
        for name in inner.get_all_aliases().chain([inner.get_name()]) {
            lines.push(name.into());
            lines.extend(list(inner).iter().map(|line| format!("{name} {line}")));
        }
    }
    lines
}
