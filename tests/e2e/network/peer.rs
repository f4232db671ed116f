//! Loopback servers that a test plays by hand, byte for byte.

use std::{fs, io::ErrorKind, net::TcpListener as StdListener, path::PathBuf, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, crypto::aws_lc_rs};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;

use crate::harness::{Agent, Folder, Reply, in_time};

pub const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

pub struct Peer {
    listener: StdListener,
    pub port: u16,
    /// `http://127.0.0.1:PORT`, which is also the rule that allows it.
    pub url: String,
}

impl Peer {
    pub fn start() -> Self {
        let listener = StdListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        Self {
            listener,
            port,
            url: format!("http://127.0.0.1:{port}"),
        }
    }

    pub async fn accept(&self) -> Line {
        let listener = TcpListener::from_std(self.listener.try_clone().unwrap()).unwrap();
        let (stream, _) = in_time("a connection", listener.accept()).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Line(BufReader::new(Box::new(stream)))
    }

    /// Takes one request and answers it. Gives the request.
    pub async fn serve(&self, response: &str) -> String {
        self.accept().await.serve(response).await
    }

    /// Answers every connection that is still there to hear it.
    pub async fn serve_all(&self) -> Reply {
        loop {
            let mut lines = self.accept().await.0.lines();
            while lines
                .next_line()
                .await
                .is_ok_and(|line| line.is_some_and(|line| !line.is_empty()))
            {}
            let _ = lines.get_mut().write_all(as_last(OK).as_bytes()).await;
        }
    }

    /// Has the smuggler send a request that should arrive here. Gives it as it arrived, and the
    /// tool's reply.
    pub async fn exchange(
        &self,
        agent: &mut Agent,
        request: Value,
        response: &str,
    ) -> (String, Reply) {
        let call = agent.start_call("send", request).await;
        tokio::join!(self.serve(response), agent.reply(call))
    }

    #[track_caller]
    pub fn assert_not_dialled(&self) {
        assert_eq!(
            self.listener.accept().map_err(|error| error.kind()).err(),
            Some(ErrorKind::WouldBlock)
        );
    }
}

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub struct Line(pub BufReader<Box<dyn Duplex>>);

impl Line {
    pub async fn read_through(&mut self, end: &str) -> String {
        let mut bytes = Vec::new();
        while !bytes.ends_with(end.as_bytes()) {
            let read = in_time(
                end,
                self.0
                    .read_until(*end.as_bytes().last().unwrap(), &mut bytes),
            )
            .await;
            assert!(
                read.is_ok_and(|count| count > 0),
                "it ended at {:?}",
                String::from_utf8_lossy(&bytes)
            );
        }
        String::from_utf8(bytes).unwrap()
    }

    pub async fn head(&mut self) -> String {
        self.read_through("\r\n\r\n").await
    }

    pub async fn request(&mut self) -> String {
        let head = self.head().await;
        if header(&head, "transfer-encoding").is_some() {
            return head + &self.read_through("0\r\n\r\n").await;
        }
        let mut body =
            vec![0; header(&head, "content-length").map_or(0, |length| length.parse().unwrap())];
        in_time("the body", self.0.read_exact(&mut body))
            .await
            .unwrap();
        head + str::from_utf8(&body).unwrap()
    }

    pub async fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
        self.0.flush().await.unwrap();
    }

    /// Takes one request, and says in its answer that the connection ends there.
    pub async fn serve(mut self, response: &str) -> String {
        let request = self.request().await;
        self.write(&as_last(response)).await;
        request
    }

    /// Checks that the connection is reset, and gives what came before that.
    pub async fn until_reset(mut self) -> String {
        let mut rest = Vec::new();
        let end = in_time("the connection to end", self.0.read_to_end(&mut rest)).await;
        assert_eq!(
            end.map_err(|error| error.kind()).err(),
            Some(ErrorKind::ConnectionReset)
        );
        String::from_utf8(rest).unwrap()
    }

    pub async fn secure(self, authority: &Authority) -> std::io::Result<Self> {
        Ok(Self(BufReader::new(Box::new(
            in_time("TLS", authority.acceptor.accept(self.0)).await?,
        ))))
    }
}

fn as_last(response: &str) -> String {
    response.replacen("\r\n", "\r\nconnection: close\r\n", 1)
}

pub fn header<'a>(request: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = request
        .lines()
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.split_once(": "));
    fields
        .find(|(found, _)| found.eq_ignore_ascii_case(name))
        .map(|(_, value)| value)
}

/// The response, as the smuggler's `send` gives it.
#[track_caller]
pub fn response(reply: &Reply) -> Value {
    serde_json::from_str(&reply.text()).unwrap()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

/// A private certificate authority, and its certificate for one name: by default `localhost`.
pub struct Authority {
    acceptor: TlsAcceptor,
    folder: Folder,
}

impl Authority {
    pub fn generate() -> Self {
        Self::for_name("localhost")
    }

    pub fn for_name(name: &str) -> Self {
        Self::for_names(vec![name.into()])
    }

    pub fn for_names(names: Vec<String>) -> Self {
        let mut params = CertificateParams::default();
        // Python refuses an authority with no key usage, and a certificate that does not name its key.
        params.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "A private authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let mut leaf = CertificateParams::new(names).unwrap();
        leaf.use_authority_key_identifier_extension = true;
        let leaf = leaf.signed_by(&key, &issuer).unwrap();
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![leaf.der().clone()],
                key.serialize_der().try_into().unwrap(),
            )
            .unwrap();
        let authority = Self {
            acceptor: Arc::new(config).into(),
            folder: Folder::empty(),
        };
        fs::write(authority.file(), issuer.pem()).unwrap();
        authority
    }

    /// Has the server choose this protocol.
    pub fn offering(mut self, protocol: &str) -> Self {
        let mut config = ServerConfig::clone(self.acceptor.config());
        config.alpn_protocols = vec![protocol.into()];
        self.acceptor = Arc::new(config).into();
        self
    }

    pub fn file(&self) -> PathBuf {
        self.folder.join("authority.pem")
    }
}
