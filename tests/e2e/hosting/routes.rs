//! Every route, tried by everyone who has no right to it. A new route needs a row in
//! `routes/table.rs`.

mod table;
mod world;

use std::{collections::BTreeSet, fs};

use table::{For, Row};
use world::{Answer, HIDDEN, NAMES, Stranger, World};

use crate::harness::{Finished, checkout, files_under, vivarium};

#[tokio::test]
async fn every_route_has_a_row() {
    let listed = Finished::of(&mut vivarium(&["routes"])).await;
    let listed: BTreeSet<_> = listed.success().lines().collect();
    let rows: BTreeSet<_> = table::rows().iter().map(|row| row.route).collect();
    let (lacking, stale): (Vec<_>, Vec<_>) = (
        listed.difference(&rows).collect(),
        rows.difference(&listed).collect(),
    );
    assert!(
        lacking.is_empty(),
        "add these to tests/e2e/hosting/routes/table.rs: {lacking:#?}"
    );
    assert!(
        stale.is_empty(),
        "`vivarium routes` does not list these: {stale:#?}"
    );
}

#[test]
fn no_route_is_added_where_the_list_would_miss_it() {
    const WAYS: [&str; 7] = [
        ".route(",
        ".route_service(",
        ".nest(",
        ".nest_service(",
        "fallback(",
        ".fallback_service(",
        "Router::new(",
    ];
    let mut found = Vec::new();
    for file in files_under(&checkout().join("host")) {
        let name = file
            .strip_prefix(checkout())
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned();
        if name.ends_with(".rs") && name.split('/').nth(2) == Some("src") {
            let text = fs::read_to_string(&file).unwrap();
            let serves = ["axum", "Routes"].iter().any(|word| text.contains(word));
            let uses = WAYS
                .iter()
                .filter(|_| serves)
                .flat_map(|way| text.matches(way));
            found.extend(uses.map(|way| format!("{name}: {way}")));
        }
    }
    let hint = "add routes only with `.routes(routes!(handler))`";
    assert_eq!(found, ["host/gateway/src/router.rs: fallback("], "{hint}");
}

#[tokio::test]
async fn no_stranger_gets_in_or_learns_what_exists() {
    let (world, rows) = (World::make().await, table::rows());
    for row in &rows {
        for stranger in world
            .strangers
            .iter()
            .filter(|stranger| stranger.is_outside(row.audience))
        {
            turn_away(&world, row, stranger).await;
        }
    }
    for Stranger { who, token, .. } in world
        .strangers
        .iter()
        .filter(|stranger| stranger.is_outside(For::Deployment))
    {
        for place in ["orchard/cellar", "orchard/cellaZ", "orcharZ/cellar"] {
            let refusal = world
                .served
                .dial(place, token.as_deref().unwrap_or_default())
                .await
                .err();
            assert_eq!(refusal, Some(401), "a WebSocket to {place} with {who}");
        }
    }
    // The same requests with the right token, which shows that the token was all that they lacked.
    for row in &rows {
        let answer = world.send(row, world.key_to(row.audience), None).await;
        assert!(
            row.admits.contains(&answer.status),
            "{} with the right token: {answer:#?}",
            row.route
        );
    }
}

async fn turn_away(world: &World, row: &Row, stranger: &Stranger) {
    let (token, what) = (
        stranger.token.as_deref(),
        format!("{} with {}", row.route, stranger.who),
    );
    let answer = world.send(row, token, None).await;
    let asked = world.spell(row);
    let Answer {
        status,
        headers,
        body,
    } = &answer;
    for name in HIDDEN
        .iter()
        .filter(|name| !asked.contains(**name) && !stranger.knows(name))
    {
        assert!(
            !format!("{headers:?} {body}").contains(name),
            "{what} tells of {name}: {answer:#?}"
        );
    }
    if row.audience == For::Everyone {
        assert!(row.admits.contains(status), "{what}: {answer:#?}");
    } else if stranger.gets_own_part(row) {
        // It is inside, and has been shown nothing of the others.
        assert!(
            row.admits.contains(status) || row.refusals.contains(status),
            "{what}: {answer:#?}"
        );
        return;
    } else {
        assert!(
            row.refusals.contains(status),
            "{what} was not refused: {answer:#?}"
        );
    }
    for name in NAMES
        .iter()
        .map(|(_, name)| *name)
        .chain([&*world.blob])
        .filter(|name| asked.contains(name))
    {
        // A neighbour may know that its own tenant exists, but is refused all the same.
        let absent = world.send(row, token, Some(name)).await;
        assert_eq!(absent, answer, "{what} shows whether {name} exists");
    }
}
