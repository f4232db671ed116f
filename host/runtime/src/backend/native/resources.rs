//! `resources/read`.

use serde::Deserialize;
use serde_json::json;
use vivarium_policy::Resource;
use vivarium_protocol::{RpcError, code, jsonrpc::Params};
use vivarium_sandbox::{ErrorKind, Failure, exports::ReadResource};

use super::{
    ask::{Asked, Inquiry},
    events,
    request::{Answer, Outcome, Request, raw},
};
use crate::{
    dispatch::CallError,
    witness::{Audited as _, Verdict},
};

const MAX_URI_BYTES: usize = 8192;

pub(super) fn uri_of(params: Params<'_>) -> Result<String, RpcError> {
    #[derive(Deserialize)]
    struct Named {
        uri: String,
    }
    check_uri(params.parse::<Named>()?.uri)
}

pub(super) fn check_uri(uri: String) -> Result<String, RpcError> {
    let fits = uri.len() <= MAX_URI_BYTES && url::Url::parse(&uri).is_ok();
    fits.then_some(uri).ok_or_else(|| {
        RpcError::invalid_params(format!(
            "Invalid params: a resource's URI is absolute, and has at most {MAX_URI_BYTES} bytes"
        ))
    })
}

pub(super) fn not_found(uri: &str, message: impl ToString) -> RpcError {
    RpcError::new(code::RESOURCE_NOT_FOUND, message).with_data(json!({"uri": uri}))
}

impl Request {
    pub fn read_resource(self, params: Params<'_>) -> Result<Answer, RpcError> {
        let uri = uri_of(params)?;
        let inquiry = Inquiry::new(&self, "resources/read", params)?;
        Answer::soon(async move {
            match uri
                .strip_prefix(events::URI)
                .filter(|_| events::are_readable(&self.session.authority.permit()))
            {
                Some(query) => self.read_events(&uri, query).await,
                None if uri.starts_with(&*self.edge.blob_base) => self.read_blob(&uri).await,
                None => self.read_from_plugin(uri, inquiry).await,
            }
        })
    }

    async fn read_from_plugin(&self, uri: String, inquiry: Inquiry) -> Outcome {
        self.session.deployment.refresh_offering().await;
        let witness = self.witness(ReadResource::ACTION, "", Verdict::Invalid);
        let (resource, variables) = self
            .session
            .find_resource(&uri)
            .ok_or_else(|| not_found(&uri, "Resource not found"))?;
        witness.dismiss();
        let entry = ReadResource {
            name: resource.name,
            uri: uri.clone(),
            variables,
            mime_type: resource.mime_type,
        };
        match self
            .converse(
                inquiry,
                None,
                resource.feature_set.as_ref(),
                entry.into(),
                |_| Ok(()),
            )
            .await
        {
            Ok(Asked::Done(result) | Asked::InputRequired(result)) => raw(result),
            Err(CallError::Failed(Failure {
                kind: ErrorKind::NotFound,
                message,
            })) => Err(not_found(&uri, message)),
            Err(error) => Err(error.into()),
        }
    }
}

impl super::Session {
    /// The resource or the first template that a URI fits, with that template's variables.
    pub(super) fn find_resource(&self, uri: &str) -> Option<(Resource, Vec<(String, String)>)> {
        let (catalog, permit) = (self.deployment.release().catalog(), self.authority.permit());
        if let Some(fixed) = catalog.resources.get(uri) {
            return permit
                .enables(fixed.feature_set.as_deref())
                .then(|| (fixed.detail.clone(), Vec::new()));
        }
        let mut templates = catalog
            .templates
            .permitted(&permit)
            .map(|template| &template.detail);
        templates.find_map(|(resource, template)| {
            template
                .as_ref()?
                .matches(uri)
                .map(|variables| (resource.clone(), variables))
        })
    }
}
