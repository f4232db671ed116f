use vivarium_egress::Secrets;

use crate::{Failure, bindings::settings, guest::Guest};

impl settings::Host for Guest {
    fn get(&mut self, name: String) -> Option<String> {
        self.call().permit.offer().setting(&name).map(String::from)
    }

    fn secret(&mut self, name: String) -> Result<String, Failure> {
        self.call()
            .permit
            .require_secret(&name)
            .map_err(|denial| self.refuse(denial))?;
        Ok(Secrets::placeholder(&name))
    }
}
