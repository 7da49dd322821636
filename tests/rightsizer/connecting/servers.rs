//! An API server with nothing in it, and proxies that lead only to it, whatever they are asked for.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use super::FAR;
use crate::harness::*;

/// `ca`, `server` and `v1`, each as `.crt` and `.key`.
pub struct Certificates(tempfile::TempDir);

impl Certificates {
    pub fn new() -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        // Newer releases write v3 unless told otherwise, and older ones do not know the option.
        let script = format!(
            "openssl req -x509 {key} -subj /CN=ca -keyout ca.key -out ca.crt
            openssl req -x509 {key} -subj /CN=server -CA ca.crt -CAkey ca.key -keyout server.key -out server.crt \
                -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:{FAR}
            v1='openssl req -x509 -config /dev/null {key} -subj /CN=v1 -CA ca.crt -CAkey ca.key -keyout v1.key -out v1.crt'
            $v1 -x509v1 || $v1
            openssl x509 -in v1.crt -noout -text"
        );
        mentions(output_of(Command::new("sh").args(["-ec", &script]).current_dir(files.path(""))), &["Version: 1 "]);
        files
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn base64(&self, name: &str) -> String {
        BASE64_STANDARD.encode(CertificateDer::from_pem_file(self.path(name)).unwrap())
    }

    fn acceptor(&self, name: &str) -> TlsAcceptor {
        let certificate = CertificateDer::from_pem_file(self.path(&format!("{name}.crt"))).unwrap();
        let key = PrivateKeyDer::from_pem_file(self.path(&format!("{name}.key"))).unwrap();
        // The provider that kube chose, which rustls would have us replace with one that needs more to build.
        #[allow(deprecated)]
        let builder = ServerConfig::builder();
        let builder = builder.with_client_cert_verifier(Arc::new(AnyClient));
        Arc::new(builder.with_single_cert(vec![certificate], key).unwrap()).into()
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<String>>);

impl Log {
    fn add(&self, line: &str) {
        self.0.lock().unwrap().push_str(&format!("{line}\n"));
    }
}

pub struct Server {
    pub address: SocketAddr,
    log: Log,
    _runtime: Runtime,
}

impl Server {
    fn start<F>(serve: impl Fn(TcpStream, Log) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, log) = (listener.local_addr().unwrap(), Log::default());
        let shared = log.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, shared.clone()));
            }
        });
        Self { address, log, _runtime: runtime }
    }

    pub fn heard(&self) -> String {
        self.log.0.lock().unwrap().clone()
    }

    pub fn api(files: &Certificates, certificate: &str) -> Self {
        let tls = files.acceptor(certificate);
        Self::start(move |stream, log| {
            let handshake = tls.accept(stream);
            async move {
                let stream = handshake.await?;
                for certificate in stream.get_ref().1.peer_certificates().unwrap_or_default() {
                    log.add(&format!("certificate {}", BASE64_STANDARD.encode(certificate)));
                }
                answer(stream, log).await
            }
        })
    }

    /// Answers by itself, which to a client is what a proxy for plain HTTP does.
    pub fn plain() -> Self {
        Self::start(answer)
    }

    pub fn tunnel(api: &Self, tls: Option<&Certificates>) -> Self {
        let (api, tls) = (api.address, tls.map(|files| files.acceptor("server")));
        Self::start(move |stream, log| {
            let tls = tls.clone();
            async move {
                match tls {
                    Some(tls) => tunnel(tls.accept(stream).await?, api, log).await,
                    None => tunnel(stream, api, log).await,
                }
            }
        })
    }

    pub fn refusing() -> Self {
        Self::start(async |mut stream, log| {
            log.add(&head(&mut stream).await?);
            stream.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await
        })
    }

    /// RFC 1928, with RFC 1929's password.
    pub fn socks(api: &Self) -> Self {
        let api = api.address;
        Self::start(move |mut stream, log| async move {
            field(&mut stream, 1).await?;
            stream.write_all(&[5, 2]).await?;
            log.add(&format!("{}:{}", field(&mut stream, 1).await?, field(&mut stream, 0).await?));
            stream.write_all(&[1, 0]).await?;
            log.add(&format!("{}:{}", field(&mut stream, 4).await?, stream.read_u16().await?));
            stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
            relay(stream, api).await
        })
    }
}

/// A length and that many bytes, after `skipped` others.
async fn field(stream: &mut TcpStream, skipped: usize) -> io::Result<String> {
    stream.read_exact(&mut vec![0; skipped]).await?;
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

async fn head(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await?.into());
    }
    Ok(head)
}

async fn answer(mut stream: impl AsyncRead + AsyncWrite + Unpin, log: Log) -> io::Result<()> {
    let body = r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#;
    loop {
        log.add(&head(&mut stream).await?);
        stream.write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;
        stream.flush().await?;
    }
}

async fn tunnel(mut stream: impl AsyncRead + AsyncWrite + Unpin, api: SocketAddr, log: Log) -> io::Result<()> {
    log.add(&head(&mut stream).await?);
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    relay(stream, api).await
}

async fn relay(mut stream: impl AsyncRead + AsyncWrite + Unpin, api: SocketAddr) -> io::Result<()> {
    tokio::io::copy_bidirectional(&mut stream, &mut TcpStream::connect(api).await?).await.map(drop)
}

/// Asks for a certificate and takes any, since rustls could not verify one of version 1.
#[derive(Debug)]
struct AnyClient;

type Checked<T> = Result<T, rustls::Error>;

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(&self, _: &CertificateDer, _: &[CertificateDer], _: UnixTime) -> Checked<ClientCertVerified> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}
