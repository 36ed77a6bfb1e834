//! A framework on a device.

use std::fmt;
use std::str::FromStr;

use truespan::ConvLayout;

const KNOWN: &str = "numpy, cupy, torch:cpu|cuda|mps, mlx:cpu|gpu, jax:cpu|gpu or truespan:DEVICE";

#[derive(Clone, Debug)]
pub struct Target {
    pub framework: String,
    pub device: String,
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (framework, device) = text.split_once(':').unwrap_or((text, ""));
        let (family, number) = device.split_once(':').unwrap_or((device, "0"));
        let is_known = match framework {
            "numpy" | "cupy" => text == framework,
            "torch" => matches!(device, "cpu" | "cuda" | "mps"),
            "mlx" | "jax" => matches!(device, "cpu" | "gpu"),
            "truespan" => {
                device == "cpu" || (matches!(family, "cuda" | "wgpu") && number.parse::<u8>().is_ok())
            }
            _ => false,
        };
        is_known
            .then(|| Self { framework: framework.into(), device: device.into() })
            .ok_or_else(|| format!("give {KNOWN}"))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.framework, if self.device.is_empty() { "" } else { ":" }, self.device)
    }
}

impl Target {
    pub fn layout(&self) -> ConvLayout {
        if self.framework == "mlx" { ConvLayout::ChannelsLast } else { ConvLayout::ChannelsFirst }
    }

    pub fn attention_back_ends(&self) -> &'static [&'static str] {
        match (&*self.framework, &*self.device) {
            ("torch", "cuda") => &["flash", "efficient", "cudnn", "math"],
            ("torch", "cpu") => &["flash", "math"],
            _ => &[],
        }
    }

    /// Whether the framework writes every byte of a view's parent on the host.
    pub fn fills_parents(&self) -> bool {
        self.framework == "mlx"
    }

    /// Whether bits that depend on the batch break a promise of the framework's.
    pub fn promises_the_same_bits(&self) -> bool {
        self.framework == "truespan"
    }
}
