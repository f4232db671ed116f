//! libpq's variables and files mean to the host what they mean to `psql`, which judges each case
//! too.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType,
    IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
use vivarium_backends::Postgres;

use crate::harness::{Finished, Folder, Run};

/// A user's home folder, which is also where the commands run.
struct Home(Folder);

impl Home {
    fn keep(&self, name: &str, text: &str) {
        fs::set_permissions(self.0.write(name, text), Permissions::from_mode(0o600)).unwrap();
    }

    /// `variables` is a list such as `A=1 B=2`. With no complaint, the host must connect.
    async fn host_meets(&self, url: &str, variables: &str, complaint: Option<&str>) {
        let blobs = format!("file://{}", self.0.join("blobs").display());
        let run = Run::plugin("counter").flags(&["--database", url, "--blobs", &blobs]);
        let mut command = run.command("run", &["--stdio"]);
        command
            .current_dir(self.0.path())
            .env("HOME", self.0.path())
            .envs(pairs(variables));
        let finished = Finished::of(&mut command).await;
        assert_eq!(
            finished.status.success(),
            complaint.is_none(),
            "{url} with {variables}: {}",
            finished.stderr
        );
        if let Some(complaint) = complaint {
            finished.assert_fails_with(&[complaint]);
        }
        assert!(!finished.stderr.contains(Postgres::PASSWORD));
    }

    async fn both_meet(&self, url: &str, variables: &str, complaint: Option<&str>) {
        let mut psql = Postgres::probe(url);
        let psql = psql
            .current_dir(self.0.path())
            .env("HOME", self.0.path())
            .envs(pairs(variables))
            .output()
            .unwrap();
        assert_eq!(
            psql.status.success(),
            complaint.is_none(),
            "psql on {url} with {variables}: {psql:?}"
        );
        self.host_meets(url, variables, complaint).await;
    }
}

fn pairs(variables: &str) -> impl Iterator<Item = (&str, &str)> {
    variables
        .split_whitespace()
        .map(|pair| pair.split_once('=').unwrap())
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key.
fn issue(issuer: &CertifiedIssuer<KeyPair>, name: &str, serial: u64) -> (String, String) {
    let (mut params, key) = (
        CertificateParams::new([name.into()]).unwrap(),
        // On TLS 1.2 the server takes a client's key only on its own curve.
        KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
    );
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(serial.into());
    (
        params.signed_by(&key, issuer).unwrap().pem(),
        key.serialize_pem(),
    )
}

fn revoking(issuer: &CertifiedIssuer<KeyPair>, serial: u64) -> String {
    let then = date_time_ymd(2020, 1, 1);
    let revoked = RevokedCertParams {
        serial_number: serial.into(),
        revocation_time: then,
        reason_code: None,
        invalidity_date: None,
    };
    let list = CertificateRevocationListParams {
        this_update: then,
        next_update: date_time_ymd(2200, 1, 1),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![revoked],
        key_identifier_method: KeyIdMethod::Sha256,
    };
    list.signed_by(issuer).unwrap().pem().unwrap()
}

#[tokio::test]
async fn a_demand_for_tls_in_a_variable_never_connects_in_plain_text() {
    let (home, url) = (Home(Folder::empty()), Postgres::shared().database());
    home.keep("services", "[strict]\nsslmode=require\n");
    for variables in [
        "PGSSLMODE=verify-full",
        "PGSSLMODE=require",
        "PGREQUIRESSL=1",
        "PGSERVICEFILE=services PGSERVICE=strict",
    ] {
        home.both_meet(&url, variables, Some("does not support TLS"))
            .await;
    }
    home.both_meet(&url, "PGCHANNELBINDING=require", Some("channel binding"))
        .await;
    home.both_meet(
        &url,
        "PGGSSENCMODE=require",
        Some("PGGSSENCMODE is not valid"),
    )
    .await;
    home.both_meet(&url, "PGSSLMODE=always", Some("PGSSLMODE is not valid"))
        .await;
    home.both_meet(&url, "PGSERVICE=missing", Some("missing is not defined"))
        .await;
    home.host_meets(
        &url,
        "PGREQUIREAUTH=scram-sha-256",
        Some("cannot enforce require_auth"),
    )
    .await;
    home.both_meet(&format!("{url}?sslmode=disable"), "PGSSLMODE=require", None)
        .await;
}

#[tokio::test]
async fn variables_services_and_the_password_file_supply_what_the_url_lacks() {
    let (home, server) = (Home(Folder::empty()), Postgres::shared());
    let (url, port, password) = (server.database(), server.port(), Postgres::PASSWORD);
    let name = url.rsplit('/').next().unwrap();
    let place = format!("PGPORT={port} PGUSER=vivarium PGDATABASE={name}");
    home.both_meet(
        "postgres://",
        &format!("{place} PGHOST=127.0.0.1 PGPASSWORD={password}"),
        None,
    )
    .await;
    home.both_meet(&url, "PGUSER=other PGDATABASE=other PGPASSWORD=other", None)
        .await;

    home.both_meet("postgres://127.0.0.1", &place, Some("password"))
        .await;
    let escaped = password.replace('-', "\\-");
    home.keep(
        ".pgpass",
        &format!("# Ours.\r\n*:*:other:*:wrong\r\n\r\n127.0.0.1:{port}:*:vivarium:{escaped}\r\n"),
    );
    home.both_meet("postgres://127.0.0.1", &place, None).await;
    let service = format!(
        "[other]\ndbname=other\n\n[ours]\nhost=127.0.0.1\nport={port}\nuser=vivarium\ndbname={name}\n"
    );
    home.keep(".pg_service.conf", &service);
    home.both_meet("postgres://?service=ours", "PGDATABASE=other", None)
        .await;
    fs::set_permissions(home.0.join(".pgpass"), Permissions::from_mode(0o644)).unwrap();
    home.both_meet("postgres://?service=ours", "", Some("chmod 600"))
        .await;
}

#[tokio::test]
async fn certificates_are_checked_and_shown_as_the_variables_say() {
    let (home, ours) = (Home(Folder::empty()), authority("Ours"));
    let ((certificate, key), (client, client_key)) =
        (issue(&ours, "localhost", 7), issue(&ours, "vivarium", 8));
    let rules = "hostssl postgres all 127.0.0.1/32 scram-sha-256\n\
                 hostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-full";
    let files = [
        ("server.crt", &*certificate),
        ("server.key", &key),
        ("ours", &ours.pem()),
        ("pg_hba.conf", rules),
    ];
    let server = Postgres::start_with(
        &[
            "ssl=on",
            "ssl_ca_file=ours",
            "ssl_max_protocol_version=TLSv1.2",
        ],
        &files,
    );
    let by_address = server.database();
    let by_name = by_address.replace("127.0.0.1", "localhost") + "?hostaddr=127.0.0.1";
    home.keep("ours", &ours.pem());
    home.keep("client.crt", &client);
    home.keep("client.key", &client_key);
    home.keep("revoked", &revoking(&ours, 7));

    let full = "PGSSLMODE=verify-full PGSSLROOTCERT=ours";
    home.both_meet(&by_name, full, Some("client certificate"))
        .await;
    home.both_meet(
        &by_name,
        &format!("{full} PGSSLCERT=client.crt PGSSLKEY=client.key"),
        None,
    )
    .await;
    home.keep(".postgresql/postgresql.crt", &client);
    home.keep(".postgresql/postgresql.key", &client_key);
    home.both_meet(&by_address, "PGSSLMODE=verify-ca PGSSLROOTCERT=ours", None)
        .await;
    home.both_meet(&by_address, full, Some("not valid for name"))
        .await;
    home.both_meet(
        &by_address,
        "PGSSLMODE=verify-ca PGSSLROOTCERT=ours PGSSLCRL=revoked",
        Some("evoked"),
    )
    .await;
    home.both_meet(
        &by_name,
        &format!("{full} PGSSLMINPROTOCOLVERSION=TLSv1.3"),
        Some("TLS"),
    )
    .await;
    home.keep(".postgresql/root.crt", &authority("Another").pem());
    home.both_meet(
        &by_address,
        "PGSSLMODE=require",
        Some("invalid peer certificate"),
    )
    .await;
}
