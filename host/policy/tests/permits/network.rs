//! A small network, and rules over it whose meaning is spelled out in tables rather than parsed.

use std::fmt;

use proptest::{prelude::*, sample::select};
use vivarium_policy::Destination;

const MAPPED: &str = "[::ffff:10.0.0.1]";
const HOSTS: &[&str] = &[
    "a.example",
    "x.a.example",
    "xa.example",
    "localhost",
    "1.1.1.1",
    "10.0.0.1",
    MAPPED,
    "127.0.0.1",
];
/// What a name may resolve to. Only the first is public.
pub const ADDRESSES: &[&str] = &["1.1.1.1", "10.0.0.1", MAPPED, "127.0.0.1", "[fe80::1]"];

/// The host part of a rule, the hosts that it covers, and the addresses that it names.
const PATTERNS: &[(&str, &[&str], &[&str])] = &[
    ("*", HOSTS, &[]),
    ("a.example", &["a.example"], &[]),
    ("*.a.example", &["x.a.example"], &[]),
    ("localhost", &["localhost"], &[]),
    (
        "0.0.0.0/0",
        &["1.1.1.1", "10.0.0.1", MAPPED, "127.0.0.1"],
        &[],
    ),
    ("10.0.0.0/8", &["10.0.0.1", MAPPED], &["10.0.0.1", MAPPED]),
    ("127.0.0.1", &["127.0.0.1"], &["127.0.0.1"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub tls: bool,
    host: &'static str,
    port: u16,
}

impl Target {
    pub fn all() -> impl Iterator<Item = Self> {
        let services = [
            (false, 80),
            (false, 81),
            (false, 443),
            (true, 80),
            (true, 81),
            (true, 443),
        ];
        HOSTS
            .iter()
            .flat_map(move |host| services.map(|(tls, port)| Self { tls, host, port }))
    }

    pub fn destination(self) -> Destination {
        let url = format!(
            "{}://{}:{}",
            if self.tls { "https" } else { "http" },
            self.host,
            self.port
        );
        Destination::of(&url.parse().unwrap()).unwrap()
    }

    pub fn addresses(self) -> impl Iterator<Item = &'static str> {
        ADDRESSES
            .iter()
            .copied()
            .filter(move |address| !ADDRESSES.contains(&self.host) || *address == self.host)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub scheme: &'static str,
    pattern: usize,
    port: &'static str,
}

impl Rule {
    pub fn any() -> impl Strategy<Value = Self> {
        let pattern = prop_oneof![Just(0), 0..PATTERNS.len()];
        (
            select(&["", "", "http://", "https://"][..]),
            pattern,
            select(&["", "", ":81", ":*"][..]),
        )
            .prop_map(|(scheme, pattern, port)| Self {
                scheme,
                pattern,
                port,
            })
    }

    pub fn covers(self, target: Target) -> bool {
        self.serves(target) && PATTERNS[self.pattern].1.contains(&target.host)
    }

    pub fn lets_resolve(self, target: Target, address: &str) -> bool {
        let (pattern, _, named) = PATTERNS[self.pattern];
        let is_localhost =
            [pattern, target.host, address] == ["localhost", "localhost", "127.0.0.1"];
        address == ADDRESSES[0] || self.serves(target) && (named.contains(&address) || is_localhost)
    }

    fn serves(self, target: Target) -> bool {
        let port = match (self.scheme, self.port) {
            (_, ":81") => 81,
            ("http://", "") => 80,
            ("https://", "") => 443,
            _ => target.port,
        };
        port == target.port
            && ["", if target.tls { "https://" } else { "http://" }].contains(&self.scheme)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}{}",
            self.scheme, PATTERNS[self.pattern].0, self.port
        )
    }
}
