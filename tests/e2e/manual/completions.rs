//! `vivarium completions`.

use crate::harness::{Finished, Folder, command, vivarium};

/// What bash offers for the last word of this line.
async fn offered(script: &Folder, line: &str) -> Vec<String> {
    const PRESS_TAB: &str = r#"
        source vivarium.bash
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        function=$(complete -p vivarium | sed 's/.*-F \([^ ]*\).*/\1/')
        $function vivarium "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"
        echo "${COMPREPLY[@]}""#;
    let mut bash = command("bash");
    bash.args(["--norc", "-c", PRESS_TAB, "bash"])
        .args(line.split(' '))
        .current_dir(script.path());
    Finished::of(&mut bash)
        .await
        .success()
        .split_whitespace()
        .map(String::from)
        .collect()
}

#[tokio::test]
async fn bash_completes_commands_flags_values_and_files() {
    let script = Finished::of(&mut vivarium(&["completions", "bash"])).await;
    let folder = Folder::with(&[("vivarium.bash", script.success())]);
    for (line, expected) in [
        ("vivarium dep", &["deploy", "deployment"][..]),
        ("vivarium secret rot", &["rotate-key"]),
        ("vivarium token create acme/laptop --exp", &["--expires"]),
        ("vivarium new greeter --lang p", &["python"]),
        (
            "vivarium add fs.wasm --client claude",
            &["claude-code", "claude-desktop"],
        ),
        ("vivarium serve --config viv", &["vivarium.bash"]),
        // Nothing, so that bash goes on to offer files.
        ("vivarium run viv", &[]),
        // Hidden commands are left out.
        ("vivarium comp", &["completions"]),
        ("vivarium rou", &[]),
    ] {
        assert_eq!(offered(&folder, line).await, expected, "{line}");
    }
}

#[tokio::test]
async fn other_shells_have_a_script_and_an_unknown_one_gets_the_list() {
    for shell in ["zsh", "Fish", "elvish", "powershell"] {
        let script = Finished::of(&mut vivarium(&["completions", shell])).await;
        assert!(script.success().contains("rotate-key"), "{shell}");
    }
    Finished::of(&mut vivarium(&["completions", "csh"]))
        .await
        .assert_fails_with(&["bash", "zsh"]);
}
