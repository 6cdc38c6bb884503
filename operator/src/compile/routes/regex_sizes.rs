//! Remembers how much memory each path regex takes, so that the operator compiles it only once.

use std::cell::RefCell;
use std::collections::BTreeMap;

use rota_protocol::config::compiled_regex_size;

#[derive(Default)]
pub struct RegexSizes(RefCell<BTreeMap<String, Entry>>);

struct Entry {
    size: Result<usize, String>,
    /// Whether it was asked for since [`RegexSizes::forget_unused`] was last called.
    is_used: bool,
}

impl RegexSizes {
    /// Returns the bytes that `pattern` takes in a worker, or why it does not compile.
    pub fn get(&self, pattern: &str) -> Result<usize, String> {
        let mut entries = self.0.borrow_mut();
        let entry = entries.entry(pattern.to_owned()).or_insert_with(|| Entry {
            size: compiled_regex_size(pattern),
            is_used: true,
        });
        entry.is_used = true;
        entry.size.clone()
    }

    /// Drops the patterns that nothing has asked for since the last call.
    pub fn forget_unused(&mut self) {
        let entries = self.0.get_mut();
        entries.retain(|_, entry| std::mem::take(&mut entry.is_used));
    }
}
