use std::{
    fmt,
    ops::{BitAnd, BitOr, Sub},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use serde_json::Value;

use crate::json::Object;

macro_rules! vocabulary {
    ($($name:ident = $path:literal,)*) => {
        /// A capability path (MCPL §6.2).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Capability { $($name,)* }

        impl Capability {
            /// In the order of their paths.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn path(self) -> &'static str {
                match self { $(Self::$name => $path,)* }
            }
        }
    };
}

vocabulary! {
    ChannelsAcknowledge = "channels.acknowledge",
    ChannelsIncoming = "channels.incoming",
    ChannelsLifecycle = "channels.lifecycle",
    ChannelsPublish = "channels.publish",
    ChannelsRegister = "channels.register",
    ChannelsStreaming = "channels.streaming",
    ChannelsTyping = "channels.typing",
    InjectAfterUser = "contextHooks.beforeInference.inject.afterUser",
    InjectBeforeUser = "contextHooks.beforeInference.inject.beforeUser",
    InjectSystem = "contextHooks.beforeInference.inject.system",
    Observe = "contextHooks.beforeInference.observe",
    InferenceLifecycle = "inferenceLifecycle",
    InferenceRequest = "inferenceRequest",
    InferenceStreaming = "inferenceRequest.streaming",
    ModelInfo = "modelInfo",
    PushEvents = "pushEvents",
    Tools = "tools",
}

impl Capability {
    pub fn parse(path: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|capability| capability.path() == path)
    }
}

/// Whether a dotted path fits a pattern in which `*` stands for exactly one segment (MCPL §5.4).
pub fn pattern_matches(pattern: &str, path: &str) -> bool {
    let mut segments = path.split('.');
    pattern.split('.').all(|part| {
        segments
            .next()
            .is_some_and(|segment| part == "*" || part == segment)
    }) && segments.next().is_none()
}

/// A set of capabilities.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Capabilities(u32);

impl Capabilities {
    pub const NONE: Self = Self(0);

    pub fn has(self, capability: Capability) -> bool {
        self.0 & Self::from(capability).0 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn within(self, other: Self) -> bool {
        (self - other).is_empty()
    }

    pub fn iter(self) -> impl Iterator<Item = Capability> {
        Capability::ALL
            .iter()
            .copied()
            .filter(move |capability| self.has(*capability))
    }

    /// What a grant's patterns name. Those that name nothing we know are harmless.
    pub fn matching(patterns: &[String]) -> Self {
        let is_named = |capability: &Capability| {
            patterns
                .iter()
                .any(|pattern| pattern_matches(pattern, capability.path()))
        };
        Capability::ALL.iter().copied().filter(is_named).collect()
    }

    /// The nested members of a manifest (MCPL §5.1). `tools` belongs to MCP's own capabilities.
    pub fn advertisement(self) -> Object {
        let mut root = Object::new();
        for capability in (self - Capability::Tools.into()).iter() {
            advertise(&mut root, capability.path());
        }
        // A bare `true` would claim every leaf beneath it.
        if self.has(Capability::InferenceRequest) {
            root.insert(
                "inferenceRequest".into(),
                serde_json::json!({"streaming": self.has(Capability::InferenceStreaming)}),
            );
        }
        root
    }

    /// Reads an advertisement, in which `true` stands for every leaf beneath it.
    pub fn advertised(manifest: &Value) -> Self {
        Capability::ALL
            .iter()
            .copied()
            .filter(|capability| is_advertised(manifest, capability.path().split('.')))
            .collect()
    }
}

fn advertise(node: &mut Object, path: &str) {
    let Some((head, rest)) = path.split_once('.') else {
        node.insert(path.into(), true.into());
        return;
    };
    let mut child = node
        .remove(head)
        .and_then(|child| child.as_object().cloned())
        .unwrap_or_default();
    advertise(&mut child, rest);
    node.insert(head.into(), child.into());
}

fn is_advertised<'a>(node: &Value, mut path: impl Iterator<Item = &'a str>) -> bool {
    match (node, path.next()) {
        (Value::Bool(all), _) => *all,
        (Value::Object(members), Some(segment)) => members
            .get(segment)
            .is_some_and(|child| is_advertised(child, path)),
        (node, _) => node.is_object(),
    }
}

impl From<Capability> for Capabilities {
    fn from(capability: Capability) -> Self {
        Self(1 << capability as u32)
    }
}

impl FromIterator<Capability> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Self {
        capabilities
            .into_iter()
            .fold(Self::NONE, |set, capability| set | capability.into())
    }
}

impl BitOr for Capabilities {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Capabilities {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Capabilities {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.path())
    }
}

impl fmt::Display for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .iter()
                .map(Capability::path)
                .collect::<Vec<_>>()
                .join(", "),
        )
    }
}

impl fmt::Debug for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

impl Serialize for Capabilities {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(Capability::path))
    }
}

impl<'de> Deserialize<'de> for Capability {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let path = String::deserialize(deserializer)?;
        let all: Capabilities = Self::ALL.iter().copied().collect();
        Self::parse(&path).ok_or_else(|| {
            D::Error::custom(format!(
                "unknown capability `{path}`, expected one of {all}"
            ))
        })
    }
}

impl<'de> Deserialize<'de> for Capabilities {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<Capability>::deserialize(deserializer).map(Self::from_iter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(pattern: &str) -> String {
        Capabilities::matching(&[pattern.into()]).to_string()
    }

    #[test]
    fn a_wildcard_stands_for_exactly_one_segment() {
        assert_eq!(
            granted("*"),
            "inferenceLifecycle, inferenceRequest, modelInfo, pushEvents, tools"
        );
        assert_eq!(granted("contextHooks.*"), "");
        assert_eq!(
            granted("contextHooks.*.*"),
            "contextHooks.beforeInference.observe"
        );
        assert_eq!(granted("inferenceRequest.*"), "inferenceRequest.streaming");
    }

    #[test]
    fn a_parent_path_grants_none_of_its_leaves() {
        assert_eq!(granted("channels"), "");
        assert_eq!(granted("inferenceRequest"), "inferenceRequest");
    }

    #[test]
    fn an_advertisement_claims_exactly_its_capabilities() {
        use Capability::*;
        for set in [
            &[InferenceRequest][..],
            &[InferenceRequest, InferenceStreaming],
            &[InjectSystem, Observe, ChannelsTyping],
        ] {
            let set: Capabilities = set.iter().copied().collect();
            assert_eq!(Capabilities::advertised(&set.advertisement().into()), set);
        }
    }
}
