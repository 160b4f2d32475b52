//! HBase's REST API. What works and what differs: docs/rest.md.

mod admin;
mod cells;
mod document;
mod filter;
mod media;
mod models;
mod path;
mod reads;
mod request;
mod schema;
mod writes;

use std::sync::Arc;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use widecol_client::Reason;
use widecol_proto::ErrorCode;

use self::request::Request;
use crate::routed::Routed;

struct Refusal(StatusCode, String);

type Result<T = Response> = std::result::Result<T, Refusal>;

fn bad_request(message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, message.into())
}

fn not_found(message: impl Into<String>) -> Refusal {
    Refusal(StatusCode::NOT_FOUND, message.into())
}

impl From<widecol_client::Error> for Refusal {
    fn from(error: widecol_client::Error) -> Self {
        let status = match error.reason() {
            Reason::InvalidArgument | Reason::LimitExceeded => StatusCode::BAD_REQUEST,
            Reason::TableNotFound | Reason::FamilyNotFound | Reason::NamespaceNotFound => StatusCode::NOT_FOUND,
            Reason::TableReadOnly | Reason::NamespaceExists | Reason::PermissionDenied => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}

impl From<widecol_proto::Error> for Refusal {
    fn from(error: widecol_proto::Error) -> Self {
        widecol_client::Error::from(error).into()
    }
}

/// For the errors of a request's meter.
fn too_large(error: widecol_proto::Error) -> Refusal {
    match error.code() {
        ErrorCode::LimitExceeded => Refusal(StatusCode::PAYLOAD_TOO_LARGE, error.message),
        _ => error.into(),
    }
}

pub async fn answer(gateway: Arc<Routed>, request: axum::http::Request<Body>) -> Response {
    route(gateway, request).await.unwrap_or_else(|Refusal(status, message)| {
        (status, [(CONTENT_TYPE, "text/plain; charset=utf-8")], message + "\r\n").into_response()
    })
}

async fn route(gateway: Arc<Routed>, request: axum::http::Request<Body>) -> Result {
    let (head, body) = request.into_parts();
    let (uri, method) = (head.uri.clone(), head.method.clone());
    let request = Request::new(gateway, head).await?;
    let path = uri.path().strip_prefix('/').unwrap_or(uri.path());
    // Not yet decoded, so that a row which has the name of a route can be reached by escaping a letter.
    let segments = Vec::from_iter(path.strip_suffix('/').unwrap_or(path).split('/'));
    let method = match method.as_str() {
        "HEAD" => "GET",
        other => other,
    };
    match (method, &segments[..]) {
        ("GET", [""]) => Box::pin(request.tables(None)).await,
        ("GET", ["version"] | ["version", "rest"]) => request.version(),
        ("GET", ["version", "cluster"]) => request.cluster_version(),
        ("GET", ["status", "cluster"]) => Box::pin(request.status()).await,
        ("GET", ["namespaces"]) => Box::pin(request.namespaces()).await,
        ("GET", ["namespaces", name, "tables"]) => Box::pin(request.tables(Some(path::text(name)))).await,
        (_, ["namespaces", name]) => Box::pin(request.namespace(method, path::text(name), body)).await,
        (_, [table, rest @ ..]) if !rest.is_empty() => request.of_table(method, &path::text(table), rest, body).await,
        _ => Err(not_found("there is no such resource: a row is at /TABLE/ROW, and / lists the tables")),
    }
}

impl Request {
    async fn of_table(&self, method: &str, table: &str, segments: &[&str], body: Body) -> Result {
        widecol_proto::schema::check_table_name(widecol_proto::schema::plain_table_name(table))?;
        let table = self.client.table(table);
        match (method, segments) {
            (_, ["schema"]) => Box::pin(self.schema(method, table.name(), body)).await,
            ("GET", ["exists"]) => Box::pin(self.exists(table.name())).await,
            ("GET", ["regions"]) => Box::pin(self.regions(table.name())).await,
            ("GET", ["multiget", columns @ ..]) => self.get_many(table, columns.first().unwrap_or(&"")).await,
            ("PUT" | "POST", ["scanner"]) => self.open_scanner(&table, body).await,
            ("GET", ["scanner", id]) if self.head.method != "HEAD" => self.read_scanner(id).await,
            ("DELETE", ["scanner", id]) => self.close_scanner(id),
            (_, ["exists" | "regions"] | ["multiget" | "scanner", ..]) => Err(wrong_method(method)),
            ("GET", _) => self.get(&table, self.place(segments)?).await,
            ("PUT" | "POST", _) => self.put(&table, self.place(segments)?, body).await,
            ("DELETE", _) => writes::delete(&table, self.place(segments)?).await,
            _ => Err(wrong_method(method)),
        }
    }
}

fn wrong_method(method: &str) -> Refusal {
    let method = widecol_proto::key::Quoted(method);
    Refusal(StatusCode::METHOD_NOT_ALLOWED, format!("this resource does not take the method {method}"))
}
