//! URLs, TLS, and which blobs belong to which database.

use futures_util::TryStreamExt;
use vivarium_backends::{Postgres, S3};

use super::*;

async fn refusal(dir: &TempDir, database: Option<&str>, blobs: Option<&str>) -> String {
    Store::connect(&setup::location(dir, database, blobs))
        .await
        .err()
        .expect("it was opened")
        .to_string()
}

#[test]
fn a_bad_url_is_refused_without_its_password() {
    for url in [
        "mysql://me:hunter2@db/name",
        "postgres://me:hunter2@db:port/name",
        "postgres://me:a@hunter2@db/name",
        "postgres://me:a?hunter2@db/name",
        "postgres://me:hunter2@db/name?sslmode=always",
        "postgres://me:hunter2@db/name?pool_size=0",
        "postgres://me:hunter2@db/name?colour=red",
        "postgres://me:hunter2@/name",
    ] {
        let message = url.parse::<DatabaseUrl>().err().expect(url).to_string();
        assert!(
            message.contains("not valid") && !message.contains("hunter2"),
            "{message}"
        );
    }
    let url: DatabaseUrl = " postgresql://me:hunter2@db/name?password=hunter2\n"
        .parse()
        .unwrap();
    assert_eq!(url.to_string(), "postgres://db:5432/name");
    for url in [
        "blobs",
        "file://blobs",
        "s3://me:hunter2@bucket",
        "s3://bucket?colour=hunter2",
        "gs://bucket",
    ] {
        let message = url.parse::<BlobsUrl>().err().expect(url).to_string();
        assert!(
            message.contains("not valid") && !message.contains("hunter2"),
            "{message}"
        );
    }
    assert_eq!(
        "s3://b/a/b/?secret_access_key=hunter2"
            .parse::<BlobsUrl>()
            .unwrap()
            .to_string(),
        "s3://b/a/b"
    );
}

#[tokio::test]
async fn sslmode_means_what_it_does_to_libpq() {
    let [ours, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    let (certificate, key) = (ours.cert.pem(), ours.signing_key.serialize_pem());
    let only_tls = "hostssl all all 127.0.0.1/32 scram-sha-256";
    let files = [
        ("server.crt", &*certificate),
        ("server.key", &key),
        ("pg_hba.conf", only_tls),
    ];
    let (server, dir) = (
        Postgres::start_with(&["ssl=on"], &files),
        TempDir::new().unwrap(),
    );
    let [good, bad] =
        [("good", certificate.clone()), ("bad", other.cert.pem())].map(|(name, text)| {
            std::fs::write(dir.path().join(name), text).unwrap();
            format!("sslrootcert={}", dir.path().join(name).display())
        });
    let (by_address, blobs) = (
        server.database(),
        format!("file://{}", dir.path().display()),
    );
    let by_name = by_address.replace("127.0.0.1", "localhost") + "?hostaddr=127.0.0.1";
    for (url, complaint) in [
        (by_address.clone(), None),
        (format!("{by_address}?sslmode=require"), None),
        (format!("{by_address}?sslmode=verify-ca&{good}"), None),
        (format!("{by_name}&sslmode=verify-full&{good}"), None),
        (
            format!("{by_address}?sslmode=disable"),
            Some("no encryption"),
        ),
        (
            format!("{by_address}?sslmode=verify-full&{good}"),
            Some("not valid for name"),
        ),
        (
            format!("{by_address}?sslmode=require&{bad}"),
            Some("invalid peer certificate"),
        ),
        (
            format!("{by_name}&sslmode=verify-full"),
            Some("invalid peer certificate"),
        ),
        (
            format!("{}?sslmode=require", Postgres::shared().database()),
            Some("does not support TLS"),
        ),
    ] {
        let error = Store::connect(&setup::location(&dir, Some(&url), Some(&blobs)))
            .await
            .err();
        let as_expected = |complaint| {
            error
                .as_ref()
                .is_some_and(|error| error.to_string().contains(complaint))
        };
        assert!(
            complaint.map_or(error.is_none(), as_expected),
            "{url}: {error:?}"
        );
    }
}

#[tokio::test]
async fn an_installation_refuses_any_blob_store_but_its_own() {
    let (setup, elsewhere) = (Setup::new(ROOMY).await, Setup::new(ROOMY).await);
    let (dir, database, folder) = (
        &setup.dir,
        setup.database.as_deref(),
        format!("file://{}", setup.dir.path().display()),
    );
    assert!(
        refusal(dir, database, None)
            .await
            .contains("--database needs --blobs")
    );
    for blobs in [elsewhere.bucket.as_deref().unwrap(), &folder] {
        let message = refusal(dir, database, Some(blobs)).await;
        assert!(
            message.contains("does not hold this installation's") && !message.contains(S3::SECRET),
            "{message}"
        );
    }

    let with_bucket = Setup::at(None, Some(S3::shared().place()), ROOMY).await;
    assert!(
        refusal(&with_bucket.dir, None, None)
            .await
            .contains("kept elsewhere")
    );
    let plain = Setup::at(None, None, ROOMY).await;
    let mut transaction = plain.scope.begin();
    add(&mut transaction, b"here").await.unwrap();
    transaction.commit().await.unwrap();
    plain.store.close().await;
    assert!(
        refusal(&plain.dir, None, Some(&folder))
            .await
            .contains("vivarium move")
    );
}

#[tokio::test]
async fn installations_that_share_a_bucket_or_folder_sweep_and_purge_only_their_own_blobs() {
    let shared = TempDir::new().unwrap();
    for blobs in [
        S3::shared().place(),
        format!("file://{}", shared.path().display()),
    ] {
        let one = Setup::at(
            Some(Postgres::shared().database()),
            Some(blobs.clone()),
            ROOMY,
        )
        .await;
        let other = Setup::at(None, Some(blobs), ROOMY).await;
        let mut stored = Vec::new();
        for setup in [&one, &other] {
            let mut transaction = setup.scope.begin();
            stored.push(add(&mut transaction, b"mine").await.unwrap());
            transaction.commit().await.unwrap();
        }
        let is_there = async |setup: &Setup, info: &BlobInfo| match BlobReader::open(
            &setup.store.0.blobs,
            info.clone(),
        ) {
            Ok(Some(mut reader)) => reader.read(9).await.is_ok(),
            _ => false,
        };
        assert!(is_there(&one, &stored[0]).await);
        one.store.purge("local", None).await.unwrap();
        assert!(!is_there(&one, &stored[0]).await);
        one.clock.shift(DAY);
        one.sweep().await;
        one.store.close().await;
        assert!(is_there(&other, &stored[1]).await);
        Store::connect(&one.location()).await.unwrap();
    }
}

#[tokio::test]
async fn a_blob_of_several_parts_reads_back_in_any_range() {
    let setup = Setup::new(ROOMY).await;
    for size in [0, 5 << 20, (11 << 20) + 7] {
        let bytes = Vec::from_iter((0..251).cycle().take(size));
        let mut transaction = setup.scope.begin();
        let info = add(&mut transaction, &bytes).await.unwrap();
        transaction.commit().await.unwrap();
        assert_eq!(info.digest, vivarium_protocol::Digest::of(&bytes));
        for range in [0..size, size / 3..size / 2, size..size] {
            let reader = setup.scope.blob(&info.id).await.unwrap().unwrap();
            let stream = reader
                .stream(range.start as u64..range.end as u64)
                .await
                .unwrap();
            assert!(stream.try_collect::<Vec<_>>().await.unwrap().concat() == bytes[range]);
        }
    }
}

#[tokio::test]
async fn only_so_many_large_blobs_wait_in_memory_for_a_bucket() {
    let setup = Setup::new(ROOMY).await;
    let (mut transaction, large, mut writers) = (setup.scope.begin(), vec![0; 600_000], Vec::new());
    for _ in 0..16 {
        writers.push(transaction.create_blob(options()).await.unwrap());
        writers.last_mut().unwrap().write(&large).await.unwrap();
    }
    assert_limit(add(&mut transaction, &large).await, "blob-uploads");
    add(&mut transaction, b"small").await.unwrap();
    writers.pop();
    add(&mut transaction, &large).await.unwrap();
}
