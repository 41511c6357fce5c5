//! The one HTTP client: its threads, time limits and retries, and failures that are safe to print.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use http::Response;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::Settings;
use crate::failure::{Failure, Secrets};

/// Well within the 1,024 open files that a process is usually allowed.
const OPEN_REQUESTS: usize = 256;
/// Below the time after which most servers close an idle connection.
const IDLE_TIME: Duration = Duration::from_secs(15);

/// Sockets are served by threads of their own, so that a busy query cannot make a transfer time out.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(2, |cores| (cores.get() / 2).max(2));
    let runtime = Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_name("bergsql-network")
        .enable_all()
        .build();
    runtime.expect("the process can start threads")
});

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Repeat {
    /// Carrying the request out twice does no harm.
    Freely,
    /// Only if the service has certainly not carried it out.
    IfUnheard,
}

#[derive(Debug, Clone, Copy)]
pub struct Patience {
    pub connect: Duration,
    /// For an answer, or the next piece of one.
    pub silence: Duration,
    retries: u32,
    min_wait: Duration,
    max_wait: Duration,
}

impl Patience {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        let time = |key, default| {
            io::Result::Ok(Duration::from_millis(settings.number(key)?.unwrap_or(default).max(1).into()))
        };
        Ok(Self {
            connect: time("network.connect-timeout-ms", 3_000)?,
            silence: time("network.timeout-ms", 60_000)?,
            retries: settings.number("network.retries")?.unwrap_or(5),
            min_wait: time("network.min-wait-ms", 100)?,
            max_wait: time("network.max-wait-ms", 10_000)?,
        })
    }

    /// The pause before each retry. Jitter keeps many requests that failed together from returning together.
    pub fn pauses(self) -> impl Iterator<Item = Duration> {
        let doubling = std::iter::successors(Some(self.min_wait), |wait| Some(wait.saturating_mul(2)));
        doubling
            .take(self.retries as usize)
            .map(move |wait| wait.min(self.max_wait).mul_f64(rand::random_range(0.5..1.0)))
    }
}

#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    patience: Patience,
    settings: Settings,
    /// Made at first use, since loading the system's certificates takes longer than a local query.
    client: OnceLock<reqwest::Result<reqwest::Client>>,
    open: Semaphore,
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.patience.fmt(f)
    }
}

impl Network {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        let (patience, open) = (Patience::new(settings)?, Semaphore::new(OPEN_REQUESTS));
        Ok(Self(Arc::new(Shared { patience, settings: settings.clone(), client: OnceLock::new(), open })))
    }

    /// Anything but a success is a failure.
    pub async fn send(&self, request: HttpRequest, repeat: Repeat) -> Result<Response<Bytes>, Failure> {
        let this = self.clone();
        apart(async move { this.0.send(request, repeat).await }).await
    }
}

/// Runs `work` on the network's threads, until it ends or is no longer awaited.
pub(crate) async fn apart<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    AbortOnDropHandle::new(RUNTIME.spawn(work))
        .await
        .unwrap_or_else(|lost| std::panic::resume_unwind(lost.into_panic()))
}

impl Shared {
    async fn send(&self, request: HttpRequest, repeat: Repeat) -> Result<Response<Bytes>, Failure> {
        let (_turn, mut pauses, mut silent) = (self.open.acquire().await, self.patience.pauses(), 0);
        loop {
            let started = Instant::now();
            let failure = match self.attempt(request.clone()).await {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => {
                    Failure::answered(&request, &response, &Secrets::of(&self.settings, &request))
                }
                Err(error) => Failure::unanswered(&request, &error),
            };
            // A service that hangs twice is dead, and the user has waited long enough.
            silent += u32::from(started.elapsed() >= self.patience.silence);
            let is_worth_it =
                failure.is_passing() && (repeat == Repeat::Freely || !failure.may_have_happened());
            match pauses.next().filter(|_| is_worth_it && silent < 2) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Err(failure),
            }
        }
    }

    async fn attempt(&self, request: HttpRequest) -> Result<Response<Bytes>, HttpError> {
        let client = self.client.get_or_init(|| {
            reqwest::Client::builder()
                .user_agent(concat!("bergsql/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(self.patience.connect)
                .read_timeout(self.patience.silence)
                .pool_idle_timeout(IDLE_TIME)
                // Many connections carry more than one does, and a redirect would take our credentials along.
                .http1_only()
                .redirect(reqwest::redirect::Policy::none())
                .build()
        });
        let unusable = |error: &reqwest::Error| {
            HttpError::new(HttpErrorKind::Connect, io::Error::other(error.to_string()))
        };
        let (head, body) = client.as_ref().map_err(unusable)?.call(request).await?.into_parts();
        Ok(Response::from_parts(head, body.bytes().await?))
    }
}

/// Files have names that are used once, so every request to a store can be repeated.
#[async_trait]
impl HttpService for Network {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // This kind of error is one that object_store does not retry on top of our retries.
        let response = self.send(request, Repeat::Freely).await;
        Ok(response.map_err(|failure| HttpError::new(HttpErrorKind::Unknown, failure))?.map(Into::into))
    }
}

impl HttpConnector for Network {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}
