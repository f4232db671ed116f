//! What a component's imports let it ask for. Each is checked against the permit when it is used.

use std::collections::BTreeMap;

use vivarium_protocol::Printable;

const MEANINGS: &[(&str, &str)] = &[
    (
        "wasi:http",
        "HTTP requests, to the addresses that --net allows",
    ),
    ("wasi:filesystem", "files, in the folders that --dir gives"),
    (
        "wasi:cli",
        "arguments, the variables that --env gives, and standard streams",
    ),
    ("vivarium:files", "the permissions of files in its folders"),
    ("wasi:config", "the variables that --env gives"),
    (
        "wasi:sockets",
        "TCP and DNS, to the addresses that --net tcp://HOST:PORT allows",
    ),
    (
        "vivarium:connections",
        "TLS, and HTTP on a socket, to the addresses that --net allows",
    ),
    ("wasi:clocks", "the time"),
    ("wasi:random", "random numbers"),
    ("wasi:io", "streams, for the others"),
    (
        "vivarium:plugin",
        "the host's services, under its manifest and each agent's grant",
    ),
    ("vivarium:attachment", "the data in its own plugin file"),
];

/// A line for each package, and one for its interfaces.
pub fn explain<'a>(imports: impl Iterator<Item = &'a str>) -> impl Iterator<Item = String> {
    let mut packages = BTreeMap::<_, Vec<_>>::new();
    for import in imports {
        let unversioned = import.split('@').next().unwrap_or_default();
        let (package, interface) = unversioned.split_once('/').unzip();
        packages
            .entry(package.unwrap_or(unversioned))
            .or_default()
            .extend(interface);
    }
    packages.into_iter().flat_map(|(package, interfaces)| {
        let known = MEANINGS.iter().find(|(known, _)| *known == package);
        let meaning = known.map_or(
            "not supplied, so it loads only if it takes no function from this",
            |known| known.1,
        );
        let heading = format!("{}: {meaning}", Printable::line(package));
        let interfaces = (!interfaces.is_empty())
            .then(|| format!("    {}", Printable::line(&interfaces.join(", "))));
        [heading].into_iter().chain(interfaces)
    })
}
