//! The `files` and `reminders` plugins behind a tap, with files that try a client's limits.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Folder, Host, Reply, Run, Tap};

const MIB: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Stdio,
    Http,
    WebSocket,
}

pub fn revision_of(era: &str) -> &'static str {
    if era == "modern" {
        "2026-07-28"
    } else {
        "2025-11-25"
    }
}

/// The files that become links.
pub fn content_of(path: &str) -> Vec<u8> {
    // The period is prime, so that parts out of order would show.
    let bytes =
        |length: usize| (0..=250).collect::<Vec<u8>>().repeat(length / 251 + 1)[..length].to_vec();
    match path {
        // The most that is sent in one message.
        "whole.bin" => bytes(7 * MIB),
        // Whole, this would be past the line limits of the TypeScript SDKs and of rmcp.
        "parts.bin" => bytes(12 * MIB + 1),
        // As a JSON string, this would be past the former.
        "quotes.txt" => b"\"\"\"\n".repeat(6 * MIB / 4),
        _ => unreachable!(),
    }
}

pub struct Stage {
    pub files: Value,
    pub reminders: Value,
    pub downloads: Folder,
    era: &'static str,
    tap: Tap,
    _kept: (Folder, [Run; 2], Vec<Host>),
}

impl Stage {
    pub async fn new(transport: Transport, era: &'static str, large: &[&str]) -> Self {
        let root = Folder::with(&[("note.txt", "caf\u{e9}\u{2028}\n")]);
        for path in large {
            root.write(path, content_of(path));
        }
        let runs = [
            Run::plugin("files").dir("root", root.path()),
            Run::plugin("reminders"),
        ];
        let (tap, mut hosts, mut servers) = (Tap::default(), Vec::new(), Vec::new());
        for run in &runs {
            if transport == Transport::Stdio {
                servers.push(tap.stdio(run));
                continue;
            }
            let host = run.listen().await;
            servers.push(if transport == Transport::Http {
                tap.http(&host).await
            } else {
                tap.websocket(&host).await
            });
            hosts.push(host);
        }
        let [files, reminders] = servers.try_into().unwrap();
        Self {
            files,
            reminders,
            downloads: Folder::empty(),
            era,
            tap,
            _kept: (root, runs, hosts),
        }
    }

    pub fn tour(&self, large: &[&str]) -> Value {
        let paths = [&["note.txt", "absent.txt"], large].concat();
        let Self {
            era,
            files,
            reminders,
            downloads,
            ..
        } = self;
        json!({"era": era, "files": files, "reminders": reminders, "paths": paths, "downloads": downloads.path()})
    }

    pub fn assert_toured(&self, report: &Value, large: &[&str]) {
        let files = &report["files"];
        let result = |path: &str| Reply(json!({"result": files["results"][path]}));
        assert_eq!(
            Reply(json!({"result": files})).tool_names(),
            ["list_directory", "read_events", "read_file", "search_files"]
        );
        assert_eq!(result("note.txt").text(), "caf\u{e9}\u{2028}\n");
        assert!(result("absent.txt").tool_error().contains("absent.txt"));
        for path in large {
            assert_eq!(result(path).reference()["type"], "resource_link");
            assert!(
                fs::read(self.downloads.join(path)).unwrap() == content_of(path),
                "{path} arrived changed"
            );
        }
        assert_has_the_reminder(&report["reminders"]["events"]);
        assert_eq!(
            report["reminders"]["pending"],
            json!({"reminders": [], "more": false})
        );
        let subscribed = if self.era == "modern" {
            "notifications/subscriptions/acknowledged"
        } else {
            "resources/subscribe"
        };
        self.assert_valid_frames(&[subscribed, "notifications/resources/updated"]);
    }

    /// Every frame was valid, and among them were those of listing, calling, reading and these
    /// methods.
    pub fn assert_valid_frames(&self, more: &[&str]) {
        let judged = self.tap.judge();
        for method in ["tools/list", "tools/call", "resources/read"]
            .iter()
            .chain(more)
        {
            let wanted = (revision_of(self.era).to_owned(), method.to_string());
            assert!(
                judged.contains(&wanted),
                "the tap saw no {wanted:?}, only {judged:?}"
            );
        }
    }
}

pub fn assert_has_the_reminder(events: &Value) {
    let [event] = &events["events"].as_array().unwrap()[..] else {
        panic!("expected one event: {events}")
    };
    assert_eq!(
        event["content"],
        json!([{"type": "text", "text": "stretch"}])
    );
    assert_eq!(event["tags"], json!(["reminders:due"]));
}
