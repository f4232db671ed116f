//! Plugins that no SDK would make.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::Folder;

const PROGRESS: [&str; 3] = [
    r#"(import "vivarium:plugin/call@0.1.0" (instance $host
        (export "progress" (func (param "done" f64) (param "total" (option f64)) (param "message" (option string))))))
    (core module $side (memory (export "memory") 100))
    (core instance $side (instantiate $side))
    (core func $progress (canon lower (func $host "progress") (memory (core memory $side "memory"))))"#,
    r#"(import "" "progress" (func $progress (param f64 i32 f64 i32 i32 i32)))"#,
    r#"(export "progress" (func $progress))"#,
];

/// A plugin with one tool, `go`, whose result is the zeros at address 0 unless its code changes
/// them.
#[derive(Default)]
pub struct Odd<'a> {
    /// Further items of its core module.
    pub module: &'a str,
    /// The tool's instructions.
    pub code: &'a str,
    /// What its surface claims of the tool's arguments.
    pub schema: Option<Value>,
    /// Its code may call `$progress`, whose message lies in a separate memory of 100 pages.
    pub reports_progress: bool,
}

impl Odd<'_> {
    pub fn write(&self, folder: &Folder) -> PathBuf {
        let Self {
            module,
            code,
            schema,
            reports_progress,
        } = self;
        let [lowered, imported, given] = if *reports_progress { PROGRESS } else { [""; 3] };
        let text = format!(
            r#"(component
                (type $thing (resource (rep i32)))
                (core func $new (canon resource.new $thing))
                {lowered}
                (core module $m
                    (import "" "new" (func $new (param i32) (result i32)))
                    {imported}
                    (memory (export "memory") 2)
                    (func (export "realloc") (param i32 i32 i32 i32) (result i32) i32.const 1024)
                    (func (export "call") (param i32 i32 i32 i32 i32 i32 i32) (result i32) {code} i32.const 0)
                    {module})
                (core instance $i (instantiate $m (with "" (instance (export "new" (func $new)) {given}))))
                (type $kind (enum "denied" "limit" "invalid" "not-found" "conflict" "unavailable" "other"))
                (type $error (record (field "kind" $kind) (field "message" string)))
                (type $text (record (field "text" string) (field "extra" (option string))))
                (type $media (record (field "data" (list u8)) (field "mime-type" string) (field "extra" (option string))))
                (type $how (enum "reference" "never"))
                (type $blob (record (field "id" string) (field "disposition" $how) (field "extra" (option string))))
                (type $content (variant
                    (case "text" $text) (case "image" $media) (case "audio" $media) (case "blob" $blob) (case "other" string)))
                (type $result (record
                    (field "content" (list $content)) (field "structured" (option string)) (field "extra" (option string))))
                (func $call (param "name" string) (param "arguments" string) (param "extra" (option string))
                    (result (result $result (error $error)))
                    (canon lift (core func $i "call") (memory (core memory $i "memory")) (realloc (core func $i "realloc"))))
                (instance $tools
                    (export "kind" (type $kind)) (export "error" (type $error)) (export "text" (type $text))
                    (export "media" (type $media)) (export "how" (type $how)) (export "blob" (type $blob))
                    (export "content" (type $content)) (export "tool-result" (type $result)) (export "call" (func $call)))
                (export "vivarium:plugin/tools@0.1.0" (instance $tools)))"#
        );
        let schema = schema.clone().unwrap_or(json!({"type": "object"}));
        let surface =
            serde_json::from_value(json!({"tools": [{"name": "go", "inputSchema": schema}]}))
                .unwrap();
        let manifest = "name = 'odd'\nversion = '0.1.0'";
        folder.write(
            "odd.wasm",
            vivarium_package::embed(&wat::parse_str(text).unwrap(), manifest, &surface).unwrap(),
        )
    }
}
