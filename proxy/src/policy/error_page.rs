//! Fetches the page that replaces an error response.

use std::sync::Arc;

use bytes::Bytes;
use rota_http::ResponseHead;
use rota_protocol::config::{ErrorPages, HeaderRule};
use tracing::info;

use super::subrequest::Subrequest;
use super::variables::Variables;
use crate::upstream::pool::Pool;

const MAX_PAGE: usize = 1 << 20;

pub struct Page {
    pub head: ResponseHead,
    pub body: Bytes,
}

pub fn replaces(pages: &ErrorPages, status: u16) -> bool {
    pages
        .statuses
        .iter()
        .any(|listed| listed.get() == u32::from(status))
}

/// The result is `None` if there is no page to be had.
pub fn fetch(
    pages: &ErrorPages,
    pool: &Arc<Pool>,
    variables: &Variables,
    status: u16,
) -> impl Future<Output = Option<Page>> + use<> {
    let mut headers = vec![
        HeaderRule::set("X-Code", status.to_string().as_str()),
        HeaderRule::set("X-Format", "$http_accept"),
        HeaderRule::set("X-Original-URI", "$request_uri"),
        HeaderRule::set("X-Forwarded-For", "$remote_addr"),
    ];
    // These are about the client's own URL, and would cut the page short.
    headers.extend(["Range", "If-*"].map(|name| HeaderRule::set(name, "")));
    let rules = [&headers[..], &pages.request_headers];
    let request = Subrequest::new(variables, [b"GET", b"/"], rules, Bytes::new());
    let pool = pool.clone();
    async move {
        let why = match request.send(&pool, true, MAX_PAGE).await {
            Ok(response) => match response.body {
                Some(body) => {
                    return Some(Page {
                        head: response.head,
                        body: body.into(),
                    });
                }
                None => "it is over 1 MiB".to_owned(),
            },
            Err(error) => error.to_string(),
        };
        info!(
            pool = pool.name(),
            status, "cannot get an error page: {why}"
        );
        None
    }
}
