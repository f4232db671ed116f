//! The console, as a browser would speak to it.

use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::{Served, http_client};

/// What a browser keeps of a sign-in. A token that was refused leaves both empty.
#[derive(Clone, Default)]
pub struct Visitor {
    pub cookie: String,
    pub key: String,
}

impl Served {
    pub async fn sign_in(&self, token: &str) -> Visitor {
        let request = self.visit(&Visitor::default(), Method::POST, "/console/sign-in");
        let response = request.form(&[("token", token)]).send().await.unwrap();
        let cookies = response.headers().get_all("set-cookie").iter();
        let cookies: Vec<_> = cookies
            .map(|cookie| cookie.to_str().unwrap().split(';').next().unwrap())
            .collect();
        let cookie = cookies.join("; ");
        Visitor {
            cookie,
            key: response.json::<Value>().await.unwrap()["key"]
                .as_str()
                .unwrap_or_default()
                .into(),
        }
    }

    /// A request from one of the console's own pages.
    pub fn visit(&self, visitor: &Visitor, method: Method, path: &str) -> RequestBuilder {
        let request = http_client()
            .request(method, format!("{}{path}", self.url))
            .header("origin", &self.url);
        request
            .header("cookie", &visitor.cookie)
            .header("console-key", &visitor.key)
    }
}
