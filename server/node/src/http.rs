//! The plain HTTP routes, which share the port with gRPC.

use std::future::ready;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use axum::routing::get;
use axum::{Router, middleware};
use widecol_gateways::Gateways;
use widecol_proto::v1::data_server;
use widecol_proto::{Error, ErrorCode};

use crate::console::Console;
use crate::metrics::{self, Metrics};
use crate::security::{guard, is_grpc};

pub fn add_routes(grpc: Router, metrics: Metrics, console: Console) -> Router {
    let (metrics, roles, gateways) = (Arc::new(metrics), console.roles.clone(), console.gateways.clone());
    let readiness = move || {
        if roles.is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
    };
    console
        .add_routes(grpc)
        .route("/-/healthy", get(async || "healthy\n"))
        .route("/-/ready", get(move || ready(readiness())))
        .route("/metrics", get(move || ready(([(CONTENT_TYPE, metrics::MEDIA_TYPE)], metrics.text()))))
        .fallback(move |request| other(gateways.clone(), request))
        // Last, so that it stands before all of them.
        .layer(middleware::from_fn(guard))
}

async fn other(gateways: Gateways, request: Request) -> Response {
    if !is_grpc(&request) {
        return gateways.answer_rest(request).await;
    }
    // A client may still have routes from before the node changed its role, and must look for new ones.
    if request.uri().path().split('/').nth(1) == Some(data_server::SERVICE_NAME) {
        return tonic::Status::from(Error::new(ErrorCode::NotServing, "this node is only a master")).into_http();
    }
    tonic::Status::unimplemented("widecol has no such service").into_http()
}
