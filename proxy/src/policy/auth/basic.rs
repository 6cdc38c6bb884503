//! Basic authentication (RFC 7617).

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use rota_http::RequestHead;
use rota_protocol::config::BasicAuth;

use super::{Refusal, hashing};

pub struct Credentials {
    pub user: Vec<u8>,
    password: Vec<u8>,
}

impl Credentials {
    pub fn of(request: &RequestHead) -> Option<Self> {
        let value = str::from_utf8(request.fields.value("authorization")?).ok()?;
        let (_, token) = value
            .split_once(' ')
            .filter(|(it, _)| it.eq_ignore_ascii_case("basic"))?;
        let mut user = BASE64_STANDARD_NO_PAD
            .decode(token.trim().trim_end_matches('='))
            .ok()?;
        let password = user.split_off(memchr::memchr(b':', &user)? + 1);
        user.pop();
        Some(Self { user, password })
    }
}

pub async fn check(
    settings: &BasicAuth,
    credentials: Option<Credentials>,
    client: IpAddr,
) -> Result<(), Refusal> {
    if let Some(Credentials { user, password }) = credentials
        && let Some(hash) = str::from_utf8(&user)
            .ok()
            .and_then(|user| settings.users.get(user))
        && hashing::verify(hash, password, client)
            .await
            .ok_or(Refusal::Busy)?
    {
        return Ok(());
    }
    let realm = settings.realm.replace('\\', r"\\").replace('"', r#"\""#);
    Err(Refusal::Unauthenticated(vec![
        format!("Basic realm=\"{realm}\"").into(),
    ]))
}
