//! A proxy on loopback between the binary and the API server, which injects faults.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::api::{RUNTIME, client};
use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    Status(u16),
    /// As RBAC refuses.
    Unauthorized,
    /// Closes the connection without forwarding.
    Cut,
    /// Forwards, and closes the connection without answering.
    LoseAnswer,
    /// Forwards, and never answers.
    Silence,
    ExpiredWatch,
    /// Lets nothing more through, so that the test can kill the process at this very point.
    Freeze {
        lands: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    pub url: String,
    pub body: String,
}

impl Request {
    pub fn is_watch(&self) -> bool {
        self.url.contains("watch=true")
    }

    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.url.contains("selfsubjectaccessreviews") && !self.is_dry_run()
    }

    pub fn is_dry_run(&self) -> bool {
        self.url.contains("dryRun=All")
    }
}

type Choice = Box<dyn FnMut(&Request) -> Fault + Send>;

struct Shared {
    upstream: kube::Client,
    choose: Mutex<Choice>,
    seen: Mutex<Vec<Request>>,
    is_frozen: AtomicBool,
}

pub struct Proxy {
    pub kubeconfig: PathBuf,
    shared: Arc<Shared>,
    server: tokio::task::JoinHandle<()>,
}

impl Proxy {
    pub fn new(ns: &TestNamespace, role: &str, choose: impl FnMut(&Request) -> Fault + Send + 'static) -> Self {
        let shared = Arc::new(Shared {
            upstream: client(account(role)),
            choose: Mutex::new(Box::new(choose)),
            seen: Mutex::default(),
            is_frozen: false.into(),
        });
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let config = json!({
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": url}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "nobody"}}],
            "users": [{"name": "nobody", "user": {}}],
        });
        let served = shared.clone();
        let server = RUNTIME.spawn(async move {
            let mut connections = tokio::task::JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serve(BufReader::new(stream), served.clone()));
            }
        });
        Self { kubeconfig: ns.write(&format!("proxy-{}.json", fastrand::u32(..)), config.to_string()), shared, server }
    }

    /// Does something just before the first request of a kind goes through.
    pub fn before(
        ns: &TestNamespace,
        is_it: impl Fn(&Request) -> bool + Send + 'static,
        act: impl FnOnce() + Send + 'static,
    ) -> Self {
        let mut act = Some(act);
        Self::new(ns, "apply", move |request| {
            if let Some(act) = act.take_if(|_| is_it(request)) {
                act();
            }
            Fault::None
        })
    }

    /// Stands in for an account that may not create pods.
    pub fn forbidding_pods(ns: &TestNamespace) -> Self {
        let is_pod = |request: &Request| request.method == "POST" && request.url.contains("/pods?");
        Self::new(ns, "apply", move |request| if is_pod(request) { Fault::Unauthorized } else { Fault::None })
    }

    pub fn spawn(&self, tool: Tool) -> Running {
        tool.env("KUBECONFIG", &self.kubeconfig).spawn()
    }

    /// Kills the process once the proxy freezes. `None` when it was killed.
    pub fn run_until_frozen(&self, tool: Tool) -> Option<Finished> {
        let mut running = self.spawn(tool);
        until("the run to end or freeze", || running.has_ended() || self.shared.is_frozen.load(SeqCst));
        running.has_ended().then(|| running.finish())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.seen.lock().unwrap().clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// One request per connection.
async fn serve(mut stream: BufReader<TcpStream>, shared: Arc<Shared>) -> Option<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).await.ok().filter(|read| *read > 0)?;
    }
    let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).await.ok()?;
    let mut words = head.split(' ').map(str::to_owned);
    let request =
        Request { method: words.next()?, url: words.next()?, body: String::from_utf8_lossy(&body).into_owned() };
    shared.seen.lock().unwrap().push(request.clone());
    let fault = if shared.is_frozen.load(SeqCst) {
        Fault::Freeze { lands: false }
    } else {
        // Off the runtime, since a test's choice may itself call the cluster.
        let (shared, request) = (shared.clone(), request.clone());
        tokio::task::spawn_blocking(move || shared.choose.lock().unwrap()(&request)).await.ok()?
    };

    let opening = |code: u16| {
        format!("HTTP/1.1 {code} -\r\ncontent-type: application/json\r\nconnection: close\r\nretry-after: 1\r\n\r\n")
    };
    let status = |code: u16| json!({"kind": "Status", "code": code, "message": "injected"});
    let answer = match fault {
        Fault::Cut => return None,
        Fault::Status(code) => {
            return stream.write_all(format!("{}{}", opening(code), status(code)).as_bytes()).await.ok();
        }
        Fault::Unauthorized => {
            let refusal = json!({"kind": "Status", "message": "forbidden: User \"nobody\" cannot do that"});
            return stream.write_all(format!("{}{refusal}", opening(403)).as_bytes()).await.ok();
        }
        Fault::ExpiredWatch => {
            return stream
                .write_all(format!("{}{}\n", opening(200), json!({"type": "ERROR", "object": status(410)})).as_bytes())
                .await
                .ok();
        }
        Fault::Freeze { lands: false } => None,
        _ => {
            let mut forwarded = http::Request::builder()
                .method(request.method.as_str())
                .uri(&request.url)
                .header("accept-encoding", "identity");
            for name in ["accept", "content-type", "user-agent"] {
                forwarded = header(name).into_iter().fold(forwarded, |forwarded, value| forwarded.header(name, value));
            }
            shared.upstream.send(forwarded.body(body.into()).unwrap()).await.ok()
        }
    };
    shared.is_frozen.fetch_or(matches!(fault, Fault::Freeze { .. }), SeqCst);
    match fault {
        Fault::LoseAnswer => None,
        Fault::Silence | Fault::Freeze { .. } => std::future::pending().await,
        _ => {
            let mut answer = answer?;
            stream.write_all(opening(answer.status().as_u16()).as_bytes()).await.ok()?;
            while let Some(frame) = answer.body_mut().frame().await {
                stream.write_all(frame.ok()?.data_ref()?).await.ok()?;
            }
            Some(())
        }
    }
}
