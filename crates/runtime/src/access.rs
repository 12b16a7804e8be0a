//! Authorises HTTP requests by TokenReview and SubjectAccessReview, as Kubernetes components do.

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use k8s_openapi::api::authentication::v1::TokenReview;
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};

use crate::{Error, chain};

/// Passes a request on if its bearer token's owner may `get` its path.
pub(crate) async fn check(
    State(client): State<Client>,
    request: Request,
    next: Next,
) -> Result<Response, StatusCode> {
    let header = request.headers().get(header::AUTHORIZATION);
    let token = header.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let token = token.ok_or(StatusCode::UNAUTHORIZED)?.to_owned();
    match review(client, token, request.uri().path().to_owned()).await {
        Ok(StatusCode::OK) => Ok(next.run(request).await),
        Ok(refusal) => Err(refusal),
        Err(error) => {
            let error = Error::kube("authorise a metrics request", error);
            tracing::warn!("{}", chain(&error));
            Err(StatusCode::INTERNAL_SERVER_ERROR)
        }
    }
}

async fn review(client: Client, token: String, path: String) -> Result<StatusCode, kube::Error> {
    let params = PostParams::default();
    let mut review = TokenReview::default();
    review.spec.token = Some(token);
    let review = Api::all(client.clone()).create(&params, &review).await?;
    let status = review.status.filter(|it| it.authenticated == Some(true));
    let Some(user) = status.and_then(|status| status.user) else {
        return Ok(StatusCode::UNAUTHORIZED);
    };
    let review = SubjectAccessReview {
        spec: SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(NonResourceAttributes {
                path: Some(path),
                verb: Some("get".to_owned()),
            }),
            ..Default::default()
        },
        ..Default::default()
    };
    let status = Api::all(client).create(&params, &review).await?.status;
    Ok(match status.is_some_and(|status| status.allowed) {
        true => StatusCode::OK,
        false => StatusCode::FORBIDDEN,
    })
}
