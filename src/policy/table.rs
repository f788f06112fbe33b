//! The table that names a family's methods. Parsing, help, JSON and tests all read it.

/// What users see of a method.
#[derive(Clone, Copy)]
pub struct Entry<Method> {
    pub method: Method,
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub help: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownMethod;

impl<Method> Entry<Method> {
    /// AttemptFiles spell a name in many ways, so case, hyphens and underscores are ignored.
    pub fn is_called(&self, text: &str) -> bool {
        let plain = |name: &str| name.trim().to_lowercase().replace(['-', '_'], "");
        self.aliases.iter().chain([&self.name]).any(|name| plain(name) == plain(text))
    }

    pub fn map<Other>(self, convert: impl FnOnce(Method) -> Other) -> Entry<Other> {
        let Self { method, name, aliases, help } = self;
        Entry { method: convert(method), name, aliases, help }
    }
}

/// Declares an enum of methods. A row is `Variant = "name" | "alias" => rule`, below one line of
/// documentation that is also its help. The rule holds the method's function and its limits.
macro_rules! methods {
    (
        $(#[$attribute:meta])*
        pub enum $Method:ident -> $Rule:ty {$(
            #[doc = $help:literal]
            $(#[$mark:meta])*
            $Variant:ident = $name:literal $(| $alias:literal)* => $rule:expr,
        )+}
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $Method {
            $(#[doc = $help] $(#[$mark])* $Variant,)+
        }

        impl $Method {
            pub const TABLE: &[$crate::policy::Entry<Self>] = &[$($crate::policy::Entry {
                method: Self::$Variant,
                name: $name,
                aliases: &[$($alias),*],
                help: $help.trim_ascii(),
            }),+];

            pub fn all() -> impl Iterator<Item = Self> {
                Self::TABLE.iter().map(|entry| entry.method)
            }

            pub fn name(self) -> &'static str {
                Self::TABLE[self as usize].name
            }

            pub fn rule(self) -> $Rule {
                match self {
                    $(Self::$Variant => $rule,)+
                }
            }
        }

        impl std::fmt::Display for $Method {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.name())
            }
        }

        impl std::str::FromStr for $Method {
            type Err = $crate::policy::table::UnknownMethod;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let found = Self::all().find(|&method| Self::TABLE[method as usize].is_called(text));
                found.ok_or($crate::policy::table::UnknownMethod)
            }
        }
    };
}
pub(super) use methods;
