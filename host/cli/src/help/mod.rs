//! Finding one's way: the commands by what they are for, an example of each, and other programs'
//! words for ours.

pub mod completions;
pub mod inventory;

use std::fmt::Write as _;

use clap::{
    Command,
    error::{ContextKind, ContextValue},
};

/// Every command that is not hidden.
const GROUPS: &[(&str, &[&str])] = &[
    (
        "Use a server",
        &["wrap", "add", "list", "remove", "run", "approve"],
    ),
    ("Try one out", &["inspect", "call", "watch"]),
    (
        "Write and share a plugin",
        &["new", "build", "dev", "harness", "wit", "push", "pull"],
    ),
    (
        "Host tenants",
        &[
            "serve",
            "tenant",
            "deploy",
            "deployment",
            "token",
            "secret",
            "webhook",
            "rules",
        ],
    ),
    (
        "Look after a host",
        &["logs", "audit", "usage", "backup", "restore", "move"],
    ),
    ("Set up a shell", &["completions"]),
];

const EXAMPLES: &[(&str, &[&str])] = &[
    (
        "wrap",
        &[
            "npm:@modelcontextprotocol/server-filesystem -o fs.wasm",
            "npm:tavily-mcp --net https://api.tavily.com --secret TAVILY_API_KEY=header:Authorization,json:api_key",
        ],
    ),
    (
        "add",
        &[
            "fs.wasm --client claude-code --dir ~/notes:rw -- ~/notes",
            "github.wasm --client cursor,vscode --net https://api.github.com",
        ],
    ),
    (
        "run",
        &[
            "files.wasm --dir root=notes:rw",
            "github.wasm --stdio --net https://api.github.com --secret token=env:GITHUB_TOKEN",
        ],
    ),
    (
        "approve",
        &[
            "files.wasm --dir root=notes:rw",
            "notes --config vivarium.toml",
        ],
    ),
    ("inspect", &["files.wasm", "files.wasm --format anthropic"]),
    (
        "call",
        &[
            r#"files.wasm read_file '{"path": "a.txt"}' --dir root=notes"#,
            r#"http://127.0.0.1:7340/t/acme/greeter greet '{"name": "Ada"}' --token TOKEN"#,
        ],
    ),
    (
        "watch",
        &[
            "files.wasm --dir root=notes",
            "ws://127.0.0.1:7340/t/local/files --token TOKEN",
            "reminders.wasm --subscriber log --exec 'cat >>events.jsonl'",
        ],
    ),
    ("new", &["greeter --lang python"]),
    ("push", &["greeter.wasm oci://ghcr.io/acme/greeter:1.0"]),
    (
        "tenant",
        &[
            "create acme --net https://api.github.com --dir docs=/srv/acme:rw",
            "set acme --quota memory=1GiB",
        ],
    ),
    (
        "deploy",
        &[
            "acme/greeter greeter.wasm",
            "acme/files files.wasm --dir root=docs:rw",
        ],
    ),
    (
        "token",
        &[
            "create acme/laptop --expires 30d",
            "create prometheus --operator --role viewer",
        ],
    ),
    ("secret", &["set acme/issues token --from env:GITHUB_TOKEN"]),
    (
        "webhook",
        &["list acme/issues", "rotate acme/issues deploys"],
    ),
    (
        "completions",
        &[
            "bash > ~/.local/share/bash-completion/completions/vivarium",
            "fish > ~/.config/fish/completions/vivarium.fish",
            "zsh > ~/.zfunc/_vivarium    # a folder in $fpath",
        ],
    ),
];

/// Other programs' words for our commands. By spelling alone, `init` would suggest `wit` and
/// `install` would suggest `list`.
const SYNONYMS: &[(&str, &[&str])] = &[
    ("new", &["init", "create"]),
    ("add", &["install", "upgrade", "update"]),
    ("remove", &["uninstall", "delete", "rm"]),
    ("run", &["start"]),
    ("push", &["publish"]),
    ("harness", &["test"]),
];

/// Groups the commands and adds the examples. clap lists commands under one heading only, so the
/// first page has a template.
pub fn arrange(command: Command) -> Command {
    let header = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let mut page = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        let _ = writeln!(page, "\n{header}{title}:{header:#}");
        for name in *names {
            let about = command
                .find_subcommand(name)
                .and_then(Command::get_about)
                .cloned()
                .unwrap_or_default();
            let _ = writeln!(page, "  {literal}{name:<13}{literal:#}{about}");
        }
    }
    let _ = write!(
        page,
        "\n{header}Options:{header:#}\n{{options}}\n\nFor more:  vivarium COMMAND --help"
    );
    command.help_template(page).mut_subcommands(|command| {
        let Some((name, examples)) = EXAMPLES
            .iter()
            .find(|(name, _)| *name == command.get_name())
        else {
            return command;
        };
        let lines: String = examples
            .iter()
            .map(|example| format!("\n  vivarium {name} {example}"))
            .collect();
        command.after_help(format!("{header}Examples:{header:#}{lines}"))
    })
}

/// Suggests the command that a word means, if `first`, the first argument, is the word at fault.
pub fn suggest(mut error: clap::Error, first: &str) -> clap::Error {
    let is_unknown =
        error.get(ContextKind::InvalidSubcommand) == Some(&ContextValue::String(first.into()));
    if let Some((ours, _)) = SYNONYMS
        .iter()
        .find(|(_, theirs)| is_unknown && theirs.contains(&first))
    {
        error.insert(
            ContextKind::SuggestedSubcommand,
            ContextValue::String((*ours).into()),
        );
    }
    error
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory as _, Parser as _};

    use super::*;
    use crate::command::Cli;

    #[test]
    fn every_command_is_in_one_group() {
        let cli = Cli::command();
        let mut shown: Vec<_> = cli
            .get_subcommands()
            .filter(|one| !one.is_hide_set())
            .map(Command::get_name)
            .collect();
        let mut grouped: Vec<_> = GROUPS
            .iter()
            .flat_map(|(_, names)| *names)
            .copied()
            .collect();
        shown.sort();
        grouped.sort();
        assert_eq!(grouped, shown);
    }

    #[test]
    fn every_example_is_accepted() {
        for (name, examples) in EXAMPLES {
            for example in *examples {
                let words = shlex::split(&format!("vivarium {name} {example}")).unwrap();
                let parsed = Cli::try_parse_from(words.iter().take_while(|word| *word != ">"));
                assert_eq!(
                    parsed.err().map(|error| error.to_string()),
                    None,
                    "{name} {example}"
                );
            }
        }
    }

    #[test]
    fn every_argument_is_explained() {
        fn unexplained(command: &Command) -> Vec<String> {
            let bare = command
                .get_arguments()
                .filter(|arg| arg.get_help().is_none() && !arg.is_hide_set());
            let below = command
                .get_subcommands()
                .filter(|one| !one.is_hide_set())
                .flat_map(unexplained);
            bare.map(|arg| format!("{} {}", command.get_name(), arg.get_id()))
                .chain(below)
                .collect()
        }
        assert_eq!(unexplained(&Cli::command()), [""; 0]);
    }
}
