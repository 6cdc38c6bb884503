//! The task that looks after a pool's idle connections. It sleeps until one of them speaks, closes or grows old.

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout_at;

use super::Pool;
use super::state::State;

#[derive(Default)]
struct Bell(Notify);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Pool {
    /// An empty pool, with a janitor that ends when the pool does.
    pub(super) fn start(name: &str) -> Arc<Self> {
        let bell = Arc::new(Bell::default());
        let janitor = Waker::from(bell.clone());
        let pool = Arc::new(Self { name: name.into(), state: Mutex::new(State::new()), janitor });
        tokio::spawn(run(Arc::downgrade(&pool), bell));
        pool
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.janitor.wake_by_ref();
    }
}

async fn run(pool: Weak<Pool>, bell: Arc<Bell>) {
    while let Some(next) = pool.upgrade().map(|pool| pool.state.lock().sweep(&pool.janitor)) {
        match next {
            Some(deadline) => drop(timeout_at(deadline, bell.0.notified()).await),
            None => bell.0.notified().await,
        }
    }
}
