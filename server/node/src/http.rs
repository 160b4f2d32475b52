//! The plain HTTP routes, which share the port with gRPC.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::registry::Registry;
use widecol_gateways::Gateways;
use widecol_proto::v1::data_server;
use widecol_proto::{Error, ErrorCode};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn add_routes(
    router: Router,
    registry: Registry,
    gateways: Gateways,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> Router {
    let registry = Arc::new(registry);
    let ready =
        move || if is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") };
    router
        .route("/-/healthy", get(async || "healthy\n"))
        .route("/-/ready", get(move || std::future::ready(ready())))
        .route("/metrics", get(move || std::future::ready(metrics(&registry))))
        .fallback(move |request| other(gateways.clone(), request))
}

fn metrics(registry: &Registry) -> Response {
    let mut text = String::new();
    match prometheus_client::encoding::text::encode(&mut text, registry) {
        Ok(()) => ([(CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn other(gateways: Gateways, request: Request) -> Response {
    if !request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        return gateways.answer_rest(request).await;
    }
    // A client may still have routes from before the node changed its role, and must look for new ones.
    if request.uri().path().split('/').nth(1) == Some(data_server::SERVICE_NAME) {
        return tonic::Status::from(Error::new(ErrorCode::NotServing, "this node is only a master")).into_http();
    }
    tonic::Status::unimplemented("widecol has no such service").into_http()
}
