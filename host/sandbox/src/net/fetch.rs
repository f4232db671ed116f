use http::{Method, Response, StatusCode, header};
use vivarium_policy::{Limit, Permit};
use wasmtime_wasi_http::{Error as Code, RequestOptions};

use super::{
    Download, NetError, Outbound,
    exchange::whole,
    outbound::{header_map, is_reserved_header},
};
use crate::{Enclosure, Failure, HttpRequest, HttpResponse};

impl Enclosure {
    /// Sends a request for a plugin and reads the whole response, up to `message-size`.
    /// The caller sets the deadline: dropping the future closes the connection.
    pub async fn fetch(
        &self,
        permit: &Permit,
        request: HttpRequest,
    ) -> Result<HttpResponse, Failure> {
        self.try_fetch(permit, request)
            .await
            .map_err(|error| error.report(self))
    }

    async fn try_fetch(
        &self,
        permit: &Permit,
        request: HttpRequest,
    ) -> Result<HttpResponse, NetError> {
        let HttpRequest {
            method,
            url,
            headers,
            body,
        } = request;
        let method: Method = method.parse().map_err(|_| {
            NetError::invalid(
                Code::HttpRequestMethodInvalid,
                format!("{method:.64} is not an HTTP method"),
            )
        })?;
        let mut headers = header_map(&headers)?;
        headers.remove(header::CONTENT_LENGTH);
        if !body.is_empty() || !method.is_safe() {
            headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        let is_head = method == Method::HEAD;
        let outbound = Outbound::new(self, permit, method, &url, headers)?;
        outbound
            .send(
                self,
                permit,
                whole(body),
                RequestOptions::default(),
                |response| self.read_whole(response, is_head),
            )
            .await
    }

    async fn read_whole(
        &self,
        response: Response<Download>,
        is_head: bool,
    ) -> Result<HttpResponse, NetError> {
        let ((mut head, mut download), mut body) = (response.into_parts(), Vec::new());
        let mut held = self.account.hold();
        while let Some(frame) = download.next(self).await? {
            let data = frame.into_data().unwrap_or_default();
            if body.len() + data.len() > self.limits.size(Limit::MessageSize) {
                return Err(self.limits.reached(Limit::MessageSize).into());
            }
            held.cover(body.len() + data.len())?;
            body.extend_from_slice(&data);
        }
        if !is_head && ![StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&head.status) {
            head.headers
                .insert(header::CONTENT_LENGTH, body.len().into());
        }
        let headers = head
            .headers
            .iter()
            .filter(|(name, _)| !is_reserved_header(name));
        let headers = headers
            .map(|(name, value)| (name.to_string(), value.as_bytes().into()))
            .collect();
        Ok(HttpResponse {
            status: head.status.as_u16(),
            headers,
            body,
        })
    }
}
