//! Checks passwords on a thread of low priority, so that a slow hash holds up no other request.
//!
//! A password that was right is remembered, and requests with the same one share its check.

use std::collections::HashMap;
use std::net::IpAddr;
use std::panic::catch_unwind;
use std::sync::{LazyLock, mpsc};
use std::thread;

use moka::sync::Cache;
use parking_lot::Mutex;
use rota_protocol::config::PasswordHash;
use tokio::sync::watch;

use super::{Digest, digest_of, passwords};
use crate::budget::client_of;

const MAX_PASSWORD: usize = 1024;
/// How many different passwords may wait in a worker, and how many of one client.
const MAX_WAITING: usize = 256;
const MAX_WAITING_PER_CLIENT: usize = 32;
const MAX_REMEMBERED: u64 = 10_000;
/// The thread gets a tenth of a CPU that the worker's other threads want too.
const NICENESS: i32 = 10;

struct Job {
    key: Digest,
    hash: String,
    password: Vec<u8>,
    result: watch::Sender<Option<bool>>,
}

struct Waiting {
    client: IpAddr,
    result: watch::Receiver<Option<bool>>,
}

static CORRECT: LazyLock<Cache<Digest, ()>> = LazyLock::new(|| Cache::new(MAX_REMEMBERED));
static WAITING: LazyLock<Mutex<HashMap<Digest, Waiting>>> = LazyLock::new(Mutex::default);
static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = mpsc::channel();
    // Without the thread, sending fails.
    let _ = thread::Builder::new()
        .name("rota-passwords".into())
        .spawn(|| run(jobs));
    sender
});

/// Returns `None` if too many checks are waiting.
pub async fn verify(hash: &str, password: Vec<u8>, client: IpAddr) -> Option<bool> {
    if password.len() > MAX_PASSWORD {
        return Some(false);
    }
    let key = digest_of([hash.as_bytes(), &password]);
    if CORRECT.get(&key).is_some() {
        return Some(true);
    }
    let mut result = enqueue(key, hash, password, client_of(client))?;
    *result.wait_for(Option::is_some).await.ok()?
}

fn enqueue(
    key: Digest,
    hash: &str,
    password: Vec<u8>,
    client: IpAddr,
) -> Option<watch::Receiver<Option<bool>>> {
    let mut waiting = WAITING.lock();
    if let Some(same) = waiting.get(&key) {
        return Some(same.result.clone());
    }
    let of_client = waiting.values().filter(|it| it.client == client).count();
    if waiting.len() >= MAX_WAITING || of_client >= MAX_WAITING_PER_CLIENT {
        return None;
    }
    let (sender, result) = watch::channel(None);
    let job = Job {
        key,
        hash: hash.to_owned(),
        password,
        result: sender,
    };
    JOBS.send(job).ok()?;
    waiting.insert(
        key,
        Waiting {
            client,
            result: result.clone(),
        },
    );
    Some(result)
}

fn run(jobs: mpsc::Receiver<Job>) {
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
    for job in jobs {
        if !is_wanted(&job) {
            continue;
        }
        // sha-crypt panics on some damaged hashes, and this thread serves every route.
        let check = |hash| catch_unwind(|| passwords::matches(hash, &job.password));
        let is_correct =
            PasswordHash::parse(&job.hash).is_ok_and(|hash| check(hash).unwrap_or(false));
        if is_correct {
            CORRECT.insert(job.key, ());
        }
        WAITING.lock().remove(&job.key);
        job.result.send_replace(Some(is_correct));
    }
}

/// Whether some request still waits for the job. If none does, the job leaves the queue.
fn is_wanted(job: &Job) -> bool {
    let mut waiting = WAITING.lock();
    let has_requests = job.result.receiver_count() > 1;
    if !has_requests {
        waiting.remove(&job.key);
    }
    has_requests
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_damaged_hash_is_a_wrong_password_and_harms_no_other() {
        let client = [192, 0, 2, 1].into();
        let damaged = format!("$5$salt${}", "z".repeat(43));
        assert_eq!(verify(&damaged, b"a".into(), client).await, Some(false));
        assert_eq!(verify("{PLAIN}b", b"b".into(), client).await, Some(true));
    }
}
