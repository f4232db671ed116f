//! The imports of `wit/connections.wit`, by the canonical ABI.

use std::array::IntoIter;

use wasip2::io::streams::{InputStream, OutputStream};

/// The longest result, that of `tls.session`, takes this many words.
const WORDS: usize = 13;
const FAULTS: [&str; 10] = [
    "denied",
    "limit",
    "invalid",
    "dns",
    "refused",
    "unreachable",
    "timeout",
    "reset",
    "certificate",
    "tls",
];

type Area = [usize; WORDS];

#[link(wasm_import_module = "vivarium:connections/connections@1.0.0")]
unsafe extern "C" {
    #[link_name = "require-tcp"]
    fn raw_require_tcp(host: *const u8, length: usize, port: u32, result: &mut Area);
    #[link_name = "take-socket-failure"]
    safe fn raw_take_socket_failure(result: &mut Area);
    #[link_name = "open-web"]
    fn raw_open_web(host: *const u8, length: usize, port: u32, secure: u32, result: &mut Area);
    #[link_name = "[method]web.failure"]
    safe fn raw_web_failure(web: usize, result: &mut Area);
    #[link_name = "[resource-drop]web"]
    safe fn raw_drop_web(web: usize);
    #[link_name = "start-tls"]
    fn raw_start_tls(
        name: *const u8,
        name_length: usize,
        verification: u32,
        system_roots: u32,
        roots: *const u8,
        roots_length: usize,
        identity: *const u8,
        identity_length: usize,
        protocols: *const [usize; 2],
        protocol_count: usize,
        result: &mut Area,
    );
    #[link_name = "[method]tls.receive"]
    fn raw_receive(tls: usize, bytes: *const u8, length: usize, result: &mut Area);
    #[link_name = "[method]tls.send"]
    fn raw_send(tls: usize, bytes: *const u8, length: usize, result: &mut Area);
    #[link_name = "[method]tls.close"]
    safe fn raw_close(tls: usize, result: &mut Area);
    #[link_name = "[method]tls.session"]
    safe fn raw_session(tls: usize, result: &mut Area);
    #[link_name = "[resource-drop]tls"]
    safe fn raw_drop_tls(tls: usize);
}

pub struct Failure {
    pub fault: &'static str,
    pub message: String,
}

/// What an import returned, which must be read in the order of its type in the WIT.
struct Returned(IntoIter<usize, WORDS>);

impl Returned {
    fn of(call: impl FnOnce(&mut Area)) -> Self {
        let mut area = [0; WORDS];
        call(&mut area);
        Self(area.into_iter())
    }

    fn word(&mut self) -> usize {
        self.0.next().expect("no result is longer than its area")
    }

    fn list<T>(&mut self) -> Vec<T> {
        owned([self.word(), self.word()])
    }

    fn text(&mut self) -> String {
        String::from_utf8_lossy(&self.list()).into()
    }

    fn optional_text(&mut self) -> Option<String> {
        let (is_some, list) = (self.word() == 1, [self.word(), self.word()]);
        is_some.then(|| String::from_utf8_lossy(&owned(list)).into())
    }

    fn failure(&mut self) -> Failure {
        Failure {
            fault: FAULTS[self.word()],
            message: self.text(),
        }
    }

    fn optional_failure(mut self) -> Option<Failure> {
        (self.word() == 1).then(|| self.failure())
    }

    fn result(mut self) -> Result<Self, Failure> {
        if self.word() == 1 {
            return Err(self.failure());
        }
        Ok(self)
    }
}

fn owned<T>([address, length]: [usize; 2]) -> Vec<T> {
    if length == 0 {
        return Vec::new();
    }
    // SAFETY: the host got the memory of a list from our allocator, and each list is read once.
    unsafe { Vec::from_raw_parts(address as *mut T, length, length) }
}

pub fn require_tcp(host: &str, port: u16) -> Result<(), Failure> {
    // SAFETY: the address and the length are those of a live string.
    let call =
        |area: &mut Area| unsafe { raw_require_tcp(host.as_ptr(), host.len(), port.into(), area) };
    Returned::of(call).result().map(drop)
}

pub fn take_socket_failure() -> Option<Failure> {
    Returned::of(|area| raw_take_socket_failure(area)).optional_failure()
}

pub struct Web(usize);

impl Web {
    pub fn open(
        host: &str,
        port: u16,
        secure: bool,
    ) -> Result<(Self, InputStream, OutputStream), Failure> {
        // SAFETY: the address and the length are those of a live string.
        let call = |area: &mut Area| unsafe {
            raw_open_web(host.as_ptr(), host.len(), port.into(), secure.into(), area);
        };
        let mut opened = Returned::of(call).result()?;
        let (web, input, output) = (opened.word(), opened.word() as u32, opened.word() as u32);
        // SAFETY: the host has just given us these handles, which nothing else owns.
        Ok(unsafe {
            (
                Self(web),
                InputStream::from_handle(input),
                OutputStream::from_handle(output),
            )
        })
    }

    pub fn failure(&self) -> Option<Failure> {
        Returned::of(|area| raw_web_failure(self.0, area)).optional_failure()
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        raw_drop_web(self.0);
    }
}

pub struct TlsOptions {
    pub server_name: String,
    /// The index of a case of `verification`.
    pub verification: u32,
    pub system_roots: bool,
    pub roots: String,
    pub identity: String,
    pub protocols: Vec<String>,
}

pub struct Progress {
    pub plaintext: Vec<u8>,
    pub reply: Vec<u8>,
    pub is_established: bool,
    pub is_closed: bool,
}

pub struct Session {
    pub version: String,
    pub cipher: String,
    pub protocol: Option<String>,
    pub chain: Vec<Vec<u8>>,
    pub distrust: Option<String>,
}

pub struct Tls(usize);

impl Tls {
    pub fn start(options: &TlsOptions) -> Result<Self, Failure> {
        let TlsOptions {
            server_name,
            roots,
            identity,
            ..
        } = options;
        let lower = |text: &String| [text.as_ptr() as usize, text.len()];
        let protocols = Vec::from_iter(options.protocols.iter().map(lower));
        // SAFETY: each address and length is that of a live string or list.
        let call = |area: &mut Area| unsafe {
            raw_start_tls(
                server_name.as_ptr(),
                server_name.len(),
                options.verification,
                options.system_roots.into(),
                roots.as_ptr(),
                roots.len(),
                identity.as_ptr(),
                identity.len(),
                protocols.as_ptr(),
                protocols.len(),
                area,
            );
        };
        Ok(Self(Returned::of(call).result()?.word()))
    }

    pub fn receive(&self, bytes: &[u8]) -> Result<Progress, Failure> {
        // SAFETY: the address and the length are those of a live slice.
        let call =
            |area: &mut Area| unsafe { raw_receive(self.0, bytes.as_ptr(), bytes.len(), area) };
        let mut progress = Returned::of(call).result()?;
        let (plaintext, reply) = (progress.list(), progress.list());
        let [is_established, is_closed, ..] = progress.word().to_le_bytes().map(|flag| flag == 1);
        Ok(Progress {
            plaintext,
            reply,
            is_established,
            is_closed,
        })
    }

    pub fn send(&self, bytes: &[u8]) -> Result<Vec<u8>, Failure> {
        // SAFETY: the address and the length are those of a live slice.
        let call = |area: &mut Area| unsafe { raw_send(self.0, bytes.as_ptr(), bytes.len(), area) };
        Ok(Returned::of(call).result()?.list())
    }

    pub fn close(&self) -> Vec<u8> {
        Returned::of(|area| raw_close(self.0, area)).list()
    }

    pub fn session(&self) -> Option<Session> {
        let mut session = Returned::of(|area| raw_session(self.0, area));
        (session.word() == 1).then(|| Session {
            version: session.text(),
            cipher: session.text(),
            protocol: session.optional_text(),
            chain: session.list().into_iter().map(owned).collect(),
            distrust: session.optional_text(),
        })
    }
}

impl Drop for Tls {
    fn drop(&mut self) {
        raw_drop_tls(self.0);
    }
}
