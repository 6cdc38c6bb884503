//! A bad release. It starts and becomes ready as usual, and a request's header `x-fault` says what
//! goes wrong with it. Without that header, the response is a 500. A good release ignores the
//! header.

use std::time::{Duration, SystemTime};

use rota_proxy::Proxy;
use rota_proxy::filter::{Answer, Filter, Request, Result};

struct Faulty;

impl Filter for Faulty {
    type State = ();

    async fn request(&self, (): &mut (), request: &mut Request<'_>) -> Result<Option<Answer>> {
        let headers = request.headers();
        let is_grpc = headers.get("content-type") == Some(b"application/grpc");
        match headers.get("x-fault").unwrap_or(b"500") {
            b"500" => return Ok(Some(Answer::new(500))),
            b"404" => return Ok(Some(Answer::new(404))),
            b"grpc" if is_grpc => {
                let answer = Answer::new(200).header("content-type", "application/grpc");
                return Ok(Some(answer.header("grpc-status", "13")));
            }
            b"slow" => tokio::time::sleep(Duration::from_millis(100)).await,
            b"stall" => {
                // The thread is blocked for the first 600 ms of each second, or from the first
                // request in that time.
                let into_second = SystemTime::UNIX_EPOCH.elapsed()?.subsec_millis();
                let rest = 600u32.saturating_sub(into_second);
                std::thread::sleep(Duration::from_millis(rest.into()));
            }
            b"leak" => std::mem::forget(std::hint::black_box(vec![1u8; 256 << 10])),
            _ => {}
        }
        Ok(None)
    }
}

fn main() -> std::process::ExitCode {
    Proxy::new().filter_everywhere("faulty", Faulty).main()
}
