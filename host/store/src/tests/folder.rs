use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use super::*;
use crate::database::{Batch, Link};

/// Sets it on the writer's connection.
fn pragma(batch: &Batch, name: &str, value: i64) -> Result<()> {
    let Link::Sqlite(connection) = &batch.link else {
        panic!("these tests are of SQLite")
    };
    connection.set_pragma(name, value)
}

#[tokio::test]
async fn five_processes_open_one_new_folder_and_count_exactly() {
    const CHILD: &str = "VIVARIUM_TEST_STORE";
    if let Some(dir) = std::env::var_os(CHILD) {
        // Waits for the parent to close stdin, so that all five start together.
        std::io::read_to_string(std::io::stdin()).unwrap();
        let store = Store::open(dir.as_ref()).unwrap();
        let scope = store.scope("local", "test", ROOMY).await.unwrap();
        for _ in 0..20 {
            increment(&scope).await;
        }
        return store.close().await;
    }
    let parent = TempDir::new().unwrap();
    let dir = parent.path().join("new/data");
    let spawn = |_| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .arg("five_processes_open_one_new_folder")
            .env(CHILD, &dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        command.spawn().unwrap()
    };
    let mut children = [(); 5].map(spawn);
    children
        .iter_mut()
        .for_each(|child| drop(child.stdin.take()));
    for output in children.map(|child| child.wait_with_output().unwrap()) {
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stdout)
        );
    }
    let scope = Store::open(&dir)
        .unwrap()
        .scope("local", "test", ROOMY)
        .await
        .unwrap();
    assert_eq!(get(&scope, "count").await.unwrap(), 100u32.to_le_bytes());
    let mode = |name| fs::metadata(dir.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(""), mode("store.sqlite")), (0o700, 0o600));
}

#[tokio::test]
async fn reopening_finds_everything_and_writes_nothing() {
    let setup = Setup::new(ROOMY).await;
    set(&setup.scope, "key", b"value").await.unwrap();
    setup.scope.keep("token", b"first").await.unwrap();
    setup
        .scope
        .subscribe(&agent("a"), "{}", Presence::Passive)
        .await
        .unwrap();
    setup.store.close().await;
    assert!(matches!(
        set(&setup.scope, "key", b"late").await,
        Err(Error::Closed)
    ));

    let files = || {
        ["store.sqlite", "store.sqlite-wal"]
            .map(|name| fs::read(setup.dir.path().join(name)).unwrap_or_default())
    };
    let before = files();
    let (_store, scope) = setup.another_host().await;
    assert_eq!(get(&scope, "key").await.unwrap(), b"value");
    assert_eq!(scope.keep("token", b"second").await.unwrap(), b"first");
    scope
        .subscribe(&agent("a"), "{}", Presence::Passive)
        .await
        .unwrap();
    assert!(files() == before);
}

#[tokio::test]
async fn a_newer_schema_is_refused_untouched_even_by_a_running_host() {
    let setup = Setup::new(ROOMY).await;
    setup
        .scope
        .write(|batch, _| pragma(batch, "user_version", 99))
        .await
        .unwrap();
    assert!(matches!(
        set(&setup.scope, "key", b"value").await,
        Err(Error::NewerVersion { found: 99, .. })
    ));
    setup.store.close().await;
    let file = setup.dir.path().join("store.sqlite");
    let before = fs::read(&file).unwrap();
    assert!(matches!(
        Store::open(setup.dir.path()),
        Err(Error::NewerVersion { found: 99, .. })
    ));
    assert!(fs::read(&file).unwrap() == before);
}

#[test]
fn a_file_that_is_no_database_or_no_folder_is_named_and_left_alone() {
    let dir = TempDir::new().unwrap();
    let (file, text) = (dir.path().join("store.sqlite"), "some notes\n".repeat(100));
    fs::write(&file, &text).unwrap();
    for (path, cause) in [(dir.path(), "not a database"), (&file, "not a directory")] {
        let message = Store::open(path).err().unwrap().to_string();
        assert!(
            message.contains("store.sqlite") && message.contains(cause),
            "{message}"
        );
    }
    assert_eq!(fs::read_to_string(&file).unwrap(), text);
}

#[tokio::test]
async fn a_full_database_gives_errors_and_then_recovers() {
    let setup = Setup::new(ROOMY).await;
    let (scope, value) = (&setup.scope, vec![7; 100_000]);
    scope
        .write(|batch, _| pragma(batch, "max_page_count", 200))
        .await
        .unwrap();
    let writes =
        (0..20).map(|key| async move { set(scope, &key.to_string(), &[7; 100_000]).await });
    set(scope, "first", &value).await.unwrap();
    let results = futures_util::future::join_all(writes).await;
    assert!(results.iter().any(Result::is_err));
    for (key, result) in results.iter().enumerate() {
        assert!(matches!(result, Ok(()) | Err(Error::Full)), "{result:?}");
        assert_eq!(get(scope, &key.to_string()).await.is_some(), result.is_ok());
    }
    let mut key = 0;
    while set(scope, &format!("more{key}"), &value).await.is_ok() {
        key += 1;
    }
    delete(scope, "first").await.unwrap();
    set(scope, "again", &value).await.unwrap();
}

#[tokio::test]
async fn a_queued_write_that_fails_is_retried_and_not_overtaken() {
    let setup = Setup::new(ROOMY).await;
    let scope = &setup.scope;
    scope
        .write(|batch, _| pragma(batch, "max_page_count", 1))
        .await
        .unwrap();
    scope.note(|batch, scope| batch.keep(scope, "late", vec![1; 100_000]).map(drop));
    assert!(matches!(
        scope.subscribe(&agent("a"), "{}", Presence::Durable).await,
        Err(Error::Full)
    ));
    scope
        .write(|batch, _| pragma(batch, "max_page_count", 10_000))
        .await
        .unwrap();
    until(async || scope.kept("late").await.unwrap().is_some()).await;
    scope
        .subscribe(&agent("a"), "{}", Presence::Durable)
        .await
        .unwrap();
}

#[tokio::test]
async fn a_hosts_leases_and_transient_subscribers_go_as_soon_as_its_file_is_unlocked() {
    let setup = Setup::new(ROOMY).await;
    let files = || {
        fs::read_dir(setup.dir.path().join("hosts"))
            .unwrap()
            .map(|file| file.unwrap().path())
    };
    let own = files().next().unwrap();
    let (store, other) = setup.another_host().await;
    let lease = other.acquire("work", Take::IfFree).await.unwrap().unwrap();
    other
        .subscribe(&agent("~watch"), "{}", Presence::Transient)
        .await
        .unwrap();
    setup.sweep().await;
    assert_eq!(
        setup.scope.acquire("work", Take::IfFree).await.unwrap(),
        None
    );

    // What a killed host leaves: a fresh heartbeat, and a file that nobody has locked.
    let theirs = files().find(|file| *file != own).unwrap();
    fs::remove_file(&theirs).unwrap();
    fs::write(&theirs, "").unwrap();
    fs::write(own.with_file_name("long-gone"), "").unwrap();
    assert!(
        setup
            .scope
            .acquire("work", Take::IfFree)
            .await
            .unwrap()
            .is_some()
    );
    assert!(!other.holds(&lease).await.unwrap());
    assert_eq!(setup.scope.subscribers().await.unwrap().list, []);
    store.close().await;
    setup.sweep().await;
    assert_eq!(files().collect::<Vec<_>>(), [own]);
}
