//! The windows of one subscriber: sessions that are open side by side, such as those of an editor.
//!
//! A call's subscriber is kept with the timers that it sets and the events that they push. So the
//! window travels in the subscriber's name, and is taken out again when an event is read.

use crate::SubscriberId;

/// Separates a subscriber's name from its window. No agent may choose a name with a control
/// character in it.
pub(crate) const WINDOW_MARK: &str = "\u{1f}";

impl SubscriberId {
    /// The same subscriber, as the caller in one of its windows.
    pub fn in_window(&self, window: &str) -> Self {
        Self {
            identity: self.identity.clone(),
            name: format!("{}{WINDOW_MARK}{window}", self.name),
        }
    }

    /// The subscriber's own name, and the window if there is one.
    pub fn name_and_window(&self) -> (&str, Option<&str>) {
        match self.name.split_once(WINDOW_MARK) {
            Some((name, window)) => (name, Some(window)),
            None => (&self.name, None),
        }
    }

    /// Leaves the subscriber's own name, and gives the window if there was one.
    pub(crate) fn take_window(&mut self) -> Option<String> {
        let (name, window) = self.name_and_window();
        let (length, window) = (name.len(), window.map(String::from));
        self.name.truncate(length);
        window
    }
}
