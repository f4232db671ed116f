//! Users whom an OAuth provider vouches for. The host is a resource server: it issues no OAuth
//! token and stores none.

mod bearer;
mod provider;
mod settings;
mod sign_in;

use std::sync::Arc;

pub use bearer::{Bearer, Place, Scope};
pub use provider::{Provider, Rejected};
pub use settings::OAuth;
pub use sign_in::SignIn;

use crate::{Control, Result};

impl Control {
    pub fn provider(&self) -> Option<Arc<Provider>> {
        self.provider.read().clone()
    }

    /// Any change ends the sessions that were admitted under the earlier settings.
    pub(crate) fn declare_oauth(&self, settings: Option<&OAuth>) -> Result<()> {
        if self.provider().as_ref().map(|provider| &provider.settings) != settings {
            let provider = settings.cloned().map(Provider::new).transpose()?;
            if let Some(earlier) = std::mem::replace(&mut *self.provider.write(), provider) {
                earlier.withdrawn.cancel();
            }
        }
        Ok(())
    }
}
