//! The parts of the OpenAPI document that belong to no single route.

use idlegrid_api::spec::KindName;
use idlegrid_api::{Format, HostState, JobState, Problem};
use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, RefOr, ResponseBuilder};

use super::wire::problem::MEDIA_TYPE;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "idlegrid", description = "Submit jobs to a desktop grid and fetch their results."),
    tags(
        (name = "jobs", description = "Submit jobs, follow them and fetch their results."),
        (name = "tasks", description = "The runs of a job's program: add items, follow results, and run failed ones again."),
        (name = "files", description = "Send large files ahead of a job, so that they can be resumed and travel only once."),
        (name = "hosts", description = "The PCs that have joined."),
        (name = "lending", description = "What a volunteer needs and sees."),
        (name = "accounts", description = "People, their roles and their quotas."),
        (name = "secrets", description = "API tokens, join links and invitations."),
        (name = "sessions", description = "How the pages sign in. A script needs none of these."),
        (name = "admin", description = "Settings, storage and metrics."),
        (name = "server", description = "The server itself."),
        (name = "agents", description = "The calls that agents make."),
    ),
    components(schemas(Format, HostState, JobState, KindName, Problem))
)]
pub struct Head;

/// Completes the document that the routes have made, and returns it as JSON.
pub fn finish(mut api: OpenApi) -> String {
    for scheme in ["api_token", "join_token", "host_secret"] {
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        api.components.get_or_insert_default().add_security_scheme(scheme, bearer);
    }
    add_errors(&mut api);
    let mut api = json!(api);
    flatten_job_spec(&mut api["components"]["schemas"]);
    format!("{api:#}")
}

/// Copies the keys that all jobs share into each kind's schema. The derived schema joins the two with `allOf`,
/// which nothing satisfies, because a kind refuses unknown keys.
fn flatten_job_spec(schemas: &mut Value) {
    let Some(kinds) = schemas.as_object_mut().and_then(|all| all.remove("JobKind")) else { return };
    let spec = schemas["JobSpec"].take();
    let mut choices = Vec::new();
    for kind in kinds["oneOf"].as_array().into_iter().flatten() {
        let own = &kind["allOf"][0]["$ref"];
        let tag = &kind["allOf"][1];
        let schema =
            &mut schemas[own.as_str().and_then(|path| path.rsplit('/').next()).unwrap_or_default()];
        for (key, value) in [tag, &spec["allOf"][1]]
            .iter()
            .filter_map(|part| part["properties"].as_object())
            .flatten()
        {
            schema["properties"][key] = value.clone();
        }
        let required = schema["required"].as_array().into_iter().flatten().cloned();
        schema["required"] = required.chain([json!("kind")]).collect();
        choices.push(json!({"$ref": own}));
    }
    schemas["JobSpec"] = json!({"description": spec["description"], "oneOf": choices});
}

/// Adds the common errors to each operation that can have them, and the problem's schema to every error.
fn add_errors(api: &mut OpenApi) {
    for operation in api
        .paths
        .paths
        .values_mut()
        .flat_map(|path| {
            [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete]
        })
        .flatten()
    {
        let responses = &mut operation.responses.responses;
        let needs_token = operation.security.as_ref().is_some_and(|needs| !needs.is_empty());
        let has_body = operation.request_body.is_some();
        let is_api = operation.tags.iter().flatten().any(|tag| tag != "server");
        for (status, description, applies) in [
            ("400", "The call is malformed", needs_token || is_api),
            ("401", "The token is missing or wrong", needs_token),
            ("403", "The caller's role, quota or standing does not allow it", needs_token),
            ("408", "The body comes too slowly", has_body),
            ("413", "The body is over 64 KiB", has_body),
            (
                "429",
                "The caller is over a limit; try again after `Retry-After` seconds",
                needs_token || is_api,
            ),
            ("503", "Try again after `Retry-After` seconds", needs_token || is_api),
        ] {
            if applies {
                let shared = ResponseBuilder::new().description(description).into();
                responses.entry(status.into()).or_insert(shared);
            }
        }
        for (_, response) in
            responses.iter_mut().filter(|(status, _)| status.starts_with(['4', '5']))
        {
            if let RefOr::T(response) = response {
                response.content.insert(
                    MEDIA_TYPE.into(),
                    Content::new(Some(Ref::from_schema_name(Problem::name()))).into(),
                );
            }
        }
    }
}
