use std::fs;

use vivarium_policy::Surface;
use wasm_encoder::{
    Component, ComponentSection as _, CustomSection, Module, ModuleSection, NestedComponentSection,
};

use crate::{MAX_PLUGIN_BYTES, Plugin, Project, embed};

const MANIFEST: &str = "name = \"demo\"\nversion = \"1.0.0\"\n";

fn custom(name: &'static str, data: &'static str) -> CustomSection<'static> {
    CustomSection {
        name: name.into(),
        data: data.as_bytes().into(),
    }
}

/// Holds a module and a component that each have a manifest, as a composition of plugins does.
fn component() -> Vec<u8> {
    let mut component = Component::new();
    component.section(&ModuleSection(
        Module::new().section(&custom("vivarium:manifest", "nested")),
    ));
    component.section(&custom("producers", "kept"));
    component.section(&NestedComponentSection(
        Component::new().section(&custom("vivarium:manifest", "nested")),
    ));
    component.finish()
}

fn plugin() -> Vec<u8> {
    embed(&component(), MANIFEST, &Surface::default()).unwrap()
}

fn refusal(bytes: &[u8]) -> String {
    Plugin::from_bytes(bytes.to_vec()).unwrap_err().to_string()
}

#[test]
fn embedding_replaces_earlier_sections_and_keeps_the_rest() {
    let earlier = embed(
        &component(),
        &MANIFEST.replace("demo", "earlier"),
        &Surface::default(),
    )
    .unwrap();
    let bytes = embed(&earlier, MANIFEST, &Surface::default()).unwrap();
    assert_eq!(bytes, plugin());
    assert_eq!(crate::code_of(&bytes), component());
    assert_eq!(
        Plugin::from_bytes(bytes).unwrap().manifest.name.to_string(),
        "demo"
    );
}

#[test]
fn each_wrong_kind_of_file_is_named() {
    assert!(refusal(b"").contains("empty"));
    assert!(refusal(MANIFEST.as_bytes()).contains("text file"));
    assert!(refusal(b"\x7fELF\0\0\0\0\0").contains("this is not a WebAssembly component"));
    assert!(refusal(&Module::new().finish()).contains("core WebAssembly module"));
    assert!(refusal(&component()).contains("no manifest\n  Run `vivarium build`"));
    let mut twice = plugin();
    custom("vivarium:manifest", MANIFEST).append_to_component(&mut twice);
    assert!(refusal(&twice).contains("appears twice"));
}

#[test]
fn a_plugin_cut_at_any_byte_is_refused() {
    let bytes = plugin();
    let elsewhere = (1..bytes.len())
        .filter(|&length| !refusal(&bytes[..length]).contains("truncated"))
        .count();
    // A cut after the header, or between two sections, leaves a whole component that lacks a
    // section.
    assert_eq!(elsewhere, 5);
}

#[test]
fn a_surface_must_agree_with_its_manifest() {
    const SURFACE: &str = r#"{"tools":[{"name":"a","featureSet":"absent","inputSchema":{}}]}"#;
    let error = embed(
        &component(),
        MANIFEST,
        &serde_json::from_str(SURFACE).unwrap(),
    )
    .unwrap_err();
    assert!(error.to_string().contains("absent"));
    let mut forged = component();
    custom("vivarium:manifest", MANIFEST).append_to_component(&mut forged);
    custom("vivarium:surface", SURFACE).append_to_component(&mut forged);
    assert!(refusal(&forged).contains("absent"));
}

#[test]
fn only_regular_files_within_the_limit_are_read() {
    let dir = tempfile::tempdir().unwrap();
    fs::File::create(dir.path().join("huge"))
        .unwrap()
        .set_len(MAX_PLUGIN_BYTES + 1)
        .unwrap();
    for (name, expected) in [
        ("absent", "no such file"),
        ("", "a folder"),
        ("huge", "256 MiB"),
        ("/dev/null", "regular"),
    ] {
        let path = dir.path().join(name);
        let error = Plugin::read(&path).unwrap_err().to_string();
        assert!(
            error.starts_with(path.to_str().unwrap()) && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn a_project_is_checked_before_any_toolchain_runs() {
    let dir = tempfile::tempdir().unwrap();
    let refusal = || {
        Project::open(dir.path())
            .and_then(|project| project.compile(false, &|_| {}))
            .unwrap_err()
            .to_string()
    };
    assert!(refusal().contains("no plugin.toml"));
    fs::write(
        dir.path().join("plugin.toml"),
        format!("{MANIFEST}concurency = 2\n"),
    )
    .unwrap();
    assert!(refusal().contains("plugin.toml: line 3"), "{}", refusal());
    fs::write(
        dir.path().join("plugin.toml"),
        format!("\u{feff}{}", MANIFEST.replace('\n', "\r\n")),
    )
    .unwrap();
    assert!(refusal().contains("Cargo.toml"), "{}", refusal());
}
