use crate::{ErrorKind, Failure, Level, bindings::call, guest::Guest};

const MAX_MESSAGE_BYTES: usize = 4096;

impl call::Host for Guest {
    fn id(&mut self) -> String {
        self.call().id.to_string()
    }

    fn caller(&mut self) -> Option<String> {
        self.call()
            .caller
            .as_ref()
            .map(|caller| format!("{}/{}", caller.identity, caller.name_and_window().0))
    }

    fn feature_sets(&mut self) -> Vec<String> {
        self.call()
            .permit
            .feature_sets()
            .map(ToString::to_string)
            .collect()
    }

    fn progress(&mut self, done: f64, total: Option<f64>, message: Option<String>) {
        if let Some(observer) = &self.call().observer {
            observer.progress(done, total, message.as_deref().map(shorten));
        }
    }

    fn log(&mut self, level: Level, message: String) {
        if self.context.log(level, &message)
            && let Some(observer) = self.call().observer.clone()
        {
            observer.log(level, shorten(&self.context.secrets().redact(&message)));
        }
    }

    fn become_task(&mut self) -> Result<(), Failure> {
        let call = self.call();
        if call
            .observer
            .as_ref()
            .is_some_and(|observer| observer.become_task())
        {
            return Ok(());
        }
        call.wants.capabilities.insert(
            "extensions".into(),
            serde_json::json!({vivarium_protocol::envelope::TASKS: {}}),
        );
        Err(Failure::new(
            ErrorKind::Unavailable,
            "This needs MCP's tasks extension, which the client does not support",
        ))
    }

    fn escalate(&mut self) {
        self.call().wants.is_escalated = true;
    }

    async fn commit(&mut self) -> Result<(), Failure> {
        let call = self.call();
        if let Some(error) = &call.failed_commit {
            return Err(error.clone().into());
        }
        if !call.wants.questions.is_empty() {
            return Err(Failure::invalid(
                "A call with an unanswered question cannot commit",
            ));
        }
        if call.transaction.has_writes() && !call.claim_turn() {
            return Err(vivarium_store::Error::Conflict.into());
        }
        call.checkpoint().await?;
        if call.transaction.has_writes() && !call.scope.freshness().is_fresh() {
            call.scope
                .freshness()
                .require()
                .await
                .map_err(|stale| Failure::new(ErrorKind::Unavailable, stale))?;
            // What the host has just read may stop this call.
            tokio::task::yield_now().await;
        }
        let mut transaction = std::mem::replace(&mut call.transaction, call.scope.begin());
        let has_writes = transaction.has_writes();
        let committing = call
            .io
            .run_to_completion(async move { (transaction.commit().await, transaction) });
        let (committed, transaction) = committing
            .await
            .map_err(|error| Failure::new(ErrorKind::Unavailable, error))?;
        call.transaction = transaction;
        call.has_effect |= has_writes && committed.is_ok();
        call.failed_commit = committed.clone().err();
        Ok(committed?)
    }
}

fn shorten(message: &str) -> &str {
    &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]
}
