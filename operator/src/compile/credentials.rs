//! Reads CAs and users from the Secrets and ConfigMaps that routes and backends name. No error
//! quotes a secret.

use std::collections::BTreeMap;

use rota_protocol::config::{ClientCertificates, PasswordHash};

use crate::model::{CaError, ClientAuth, CoreObjects, DataEntry, DataError};
use crate::resources::{CaKind, CaRef, Key, Reason, UsersFormat, UsersRef};

const HTPASSWD_KEY: &str = "auth";
const CRL_KEY: &str = "ca.crl";

pub struct CredentialError {
    /// The field of the reference that is at fault.
    pub field: &'static str,
    pub reason: Reason,
    pub message: String,
}

/// The users of a Secret, and what is wrong with the first of those that were left out.
pub struct Users {
    pub hashes: BTreeMap<String, String>,
    pub problem: Option<String>,
}

fn error(field: &'static str, reason: Reason, message: String) -> CredentialError {
    CredentialError {
        field,
        reason,
        message,
    }
}

fn unusable(cause: DataError, if_missing: Reason, if_unreadable: Reason) -> CredentialError {
    let reason = if cause.is_missing {
        if_missing
    } else {
        if_unreadable
    };
    error("name", reason, cause.message)
}

/// Returns the CAs, in PEM.
pub fn find_ca(core: &CoreObjects, namespace: &str, ca: &CaRef) -> Result<String, CredentialError> {
    let pem = core.ca(namespace, ca).map_err(|cause| match cause {
        CaError::Object(cause) => unusable(cause, Reason::CaNotFound, Reason::CaInvalid),
        CaError::Key(message) => error("key", Reason::CaInvalid, message),
    })?;
    Ok(pem.to_owned())
}

pub fn find_client_certificates(
    core: &CoreObjects,
    ClientAuth { cas, settings }: &ClientAuth,
) -> Result<ClientCertificates, CredentialError> {
    let mut found = settings.clone();
    for (namespace, ca) in cas {
        found.ca += &find_ca(core, namespace, ca)?;
        let object = Key::new(namespace, &ca.name);
        let crl = core
            .data(ca.kind, &object)
            .ok()
            .and_then(|entries| entries.get(CRL_KEY));
        let Some(crl) = crl.filter(|entry| !entry.text.trim().is_empty()) else {
            continue;
        };
        if let Err(why) = ClientCertificates::parse_crl(&crl.text) {
            let message = format!("{CRL_KEY} of the {:?} {object} is bad: {why}", ca.kind);
            return Err(error("name", Reason::CaInvalid, message));
        }
        *found.crl.get_or_insert_default() += &only_lists(&crl.text);
    }
    Ok(found)
}

/// Leaves out any other PEM block, such as the CA's key.
fn only_lists(text: &str) -> String {
    let mut blocks = pem::parse_many(text).unwrap_or_default();
    blocks.retain(|block| block.tag() == "X509 CRL");
    pem::encode_many(&blocks)
}

/// A user whose hash cannot be checked is left out, so that the others can still sign in. The
/// Secret's size is taken from `room`.
pub fn find_users(
    core: &CoreObjects,
    namespace: &str,
    secret: &UsersRef,
    room: &mut usize,
) -> Result<Users, CredentialError> {
    let object = Key::new(namespace, &secret.name);
    let entries = core
        .data(CaKind::Secret, &object)
        .map_err(|it| unusable(it, Reason::UsersNotFound, Reason::UsersInvalid))?;
    let size = DataEntry::total_size(entries);
    *room = room.checked_sub(size).ok_or_else(|| {
        let message =
            format!("with the Secret {object}, the route's rules have over 8 MiB of users");
        error("name", Reason::UsersInvalid, message)
    })?;
    let listed = match (secret.format, entries.get(HTPASSWD_KEY)) {
        (UsersFormat::File, Some(file)) => htpasswd_lines(&file.text),
        (UsersFormat::File, None) => {
            let message =
                format!("the Secret {object} has no key {HTPASSWD_KEY} with an htpasswd file");
            return Err(error("name", Reason::UsersInvalid, message));
        }
        (UsersFormat::Map, _) => {
            let users = entries
                .iter()
                .map(|(user, hash)| (format!("the key {user}"), &**user, hash.text.trim()));
            users.collect()
        }
    };
    let mut users = Users {
        hashes: BTreeMap::new(),
        problem: None,
    };
    for (place, user, hash) in listed {
        match PasswordHash::parse(hash) {
            // As in nginx, a user's first line counts.
            Ok(_) => {
                _ = users
                    .hashes
                    .entry(user.to_owned())
                    .or_insert_with(|| hash.to_owned())
            }
            Err(why) => {
                let message = || format!("the password in {place} of the Secret {object} {why}");
                users.problem.get_or_insert_with(message);
            }
        }
    }
    Ok(users)
}

/// Returns the place, the user and the hash of each line. A comment may follow a second colon.
fn htpasswd_lines(text: &str) -> Vec<(String, &str, &str)> {
    let lines = (1..).zip(text.lines().map(str::trim));
    lines
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| {
            let mut fields = line.split(':');
            let [user, hash] = [(); 2].map(|()| fields.next().unwrap_or_default());
            (format!("line {number}"), user, hash.trim())
        })
        .collect()
}
