//! Who may change something, or see a payload or a vehicle's id: the bearer of an admin token, or a
//! program on this host. A web page that an operator has open is on this host too, and is kept out,
//! except that the gateway's own page may read.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::Shared;
use crate::identity::Gate;
use crate::server::problem::problem;
use crate::server::{ConnectionInfo, bearer};

fn judge(
    gate: &Gate,
    peer: IpAddr,
    host: &str,
    method: &Method,
    headers: &HeaderMap,
) -> Result<(), (StatusCode, &'static str)> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    if gate.is_operator(bearer(headers)) {
        return Ok(());
    }
    // A page can point a name of its own at loopback, but its requests then carry that name.
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'))
        .map_or(host, |(name, _)| name);
    let is_loopback = |address: IpAddr| address.to_canonical().is_loopback();
    let is_local_name =
        name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(is_loopback);
    if !is_loopback(peer) || !is_local_name {
        return Err((
            StatusCode::UNAUTHORIZED,
            "beyond loopback this needs a token from --admin-tokens",
        ));
    }
    let is_foreign = |site| site != "none" && (site != "same-origin" || method != Method::GET);
    if text("origin").is_some() || text("sec-fetch-site").is_some_and(is_foreign) {
        return Err((StatusCode::FORBIDDEN, "a web page may not use this route"));
    }
    Ok(())
}

pub(super) async fn check(
    State(admin): Shared,
    Extension(connection_info): Extension<Arc<ConnectionInfo>>,
    request: Request,
    next: Next,
) -> Response {
    let peer = connection_info.peer.address.ip();
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    match judge(
        &admin.parts.gate,
        peer,
        host.or(request.uri().host()).unwrap_or_default(),
        request.method(),
        request.headers(),
    ) {
        Ok(()) => next.run(request).await,
        Err((status, detail)) => {
            tracing::warn!("refused an admin request from {peer}: {detail}");
            let mut response = problem(status, detail);
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
            response
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_admin_guard_lets_in_only_a_token_or_a_local_program() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}# operators\r\n\r\nsecret\r\n").unwrap();
        let settings = crate::settings::Settings::from_flags(&[format!(
            "--admin-tokens={}",
            file.path().display()
        )]);
        let gate = Gate::new(&settings.unwrap().credentials).unwrap();
        for (peer, host, header, expected) in [
            ("127.0.0.1", "127.0.0.1:8081", ("accept", "*/*"), 200),
            ("::1", "[::1]", ("accept", "*/*"), 200),
            ("192.0.2.1", "gateway", ("authorization", "bearer secret"), 200),
            ("192.0.2.1", "localhost", ("accept", "*/*"), 401),
            ("192.0.2.1", "gateway", ("authorization", "Bearer secre"), 401),
            ("192.0.2.1", "gateway", ("authorization", "Bearer "), 401),
            ("192.0.2.1", "gateway", ("authorization", "Bearer # operators"), 401),
            ("127.0.0.1", "rebound.example:8081", ("accept", "*/*"), 401),
            ("127.0.0.1", "localhost:8081", ("origin", "null"), 403),
            ("127.0.0.1", "localhost:8081", ("sec-fetch-site", "cross-site"), 403),
            ("127.0.0.1", "localhost:8081", ("sec-fetch-site", "same-site"), 403),
            ("127.0.0.1", "localhost:8081", ("sec-fetch-site", "same-origin"), 200),
            ("127.0.0.1", "rebound.example:8081", ("sec-fetch-site", "same-origin"), 401),
        ] {
            let headers =
                HeaderMap::from_iter([(header.0.parse().unwrap(), header.1.parse().unwrap())]);
            let verdict = judge(&gate, peer.parse().unwrap(), host, &Method::GET, &headers);
            assert_eq!(
                verdict.map_or_else(|it| it.0.as_u16(), |()| 200),
                expected,
                "{peer} {host} {header:?}"
            );
            let order = judge(&gate, peer.parse().unwrap(), host, &Method::POST, &headers);
            assert_eq!(order.is_ok(), expected == 200 && header.1 != "same-origin");
        }
    }
}
