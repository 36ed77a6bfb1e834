//! The Python literal in a `.npy` header. It is read without recursion, and nothing in it is evaluated.

pub struct Header<'a> {
    /// A type's code, or the whole list of a record's fields.
    pub descr: &'a [u8],
    /// Whether the elements are Python objects, which are stored as a pickle.
    pub has_objects: bool,
    pub is_fortran: bool,
    pub shape: Vec<u64>,
}

type Parsed<T> = Result<T, &'static str>;

struct Text<'a>(&'a [u8]);

impl<'a> Text<'a> {
    /// Takes `token` if it comes next.
    fn takes(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_ascii_start();
        self.0.strip_prefix(token.as_bytes()).inspect(|rest| self.0 = rest).is_some()
    }

    fn string(&mut self) -> Parsed<&'a [u8]> {
        // Python 2 marked some strings and numbers.
        self.takes("u");
        let (&quote, rest) =
            self.0.split_first().filter(|(quote, _)| b"'\"".contains(quote)).ok_or("a string is missing")?;
        let mut is_escaped = false;
        let closes = |&byte: &u8| {
            let was_escaped = is_escaped;
            is_escaped = byte == b'\\' && !was_escaped;
            byte == quote && !was_escaped
        };
        let end = rest.iter().position(closes).ok_or("a string does not end")?;
        self.0 = &rest[end + 1..];
        Ok(&rest[..end])
    }

    /// Reads the items of a dict or a tuple, up to `close`.
    fn items(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<()>) -> Parsed<()> {
        while !self.takes(close) {
            item(self)?;
            if !self.takes(",") {
                return if self.takes(close) {
                    Ok(())
                } else {
                    Err("a comma or a closing bracket is missing")
                };
            }
        }
        Ok(())
    }

    fn shape(&mut self) -> Parsed<Vec<u64>> {
        let (mut shape, refusal) = (Vec::new(), "the shape is not a tuple of lengths below 2^64");
        self.takes("(").then_some(()).ok_or(refusal)?;
        self.items(")", |text| {
            let digits;
            (digits, text.0) =
                text.0.split_at(text.0.iter().take_while(|byte| byte.is_ascii_digit()).count());
            shape.push(str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).ok_or(refusal)?);
            text.takes("L");
            Ok(())
        })?;
        Ok(shape)
    }

    fn truth(&mut self) -> Parsed<bool> {
        let truth = self.takes("True");
        if truth || self.takes("False") { Ok(truth) } else { Err("fortran_order is neither True nor False") }
    }

    /// The description of the type, and whether it has objects.
    fn descr(&mut self) -> Parsed<(&'a [u8], bool)> {
        let start = self.0.trim_ascii_start();
        if !self.takes("[") {
            return self.string().map(|code| (code, matches!(code, [b'O', ..] | [_, b'O', ..])));
        }
        let (mut depth, mut has_objects) = (1usize, false);
        while depth > 0 {
            match self.0.first().ok_or("the list of fields does not end")? {
                b'\'' | b'"' => has_objects |= self.string()? == b"|O",
                byte => {
                    depth = depth + usize::from(*byte == b'[') - usize::from(*byte == b']');
                    self.0 = &self.0[1..];
                }
            }
        }
        Ok((&start[..start.len() - self.0.len()], has_objects))
    }
}

pub fn parse(text: &[u8]) -> Parsed<Header<'_>> {
    let (mut text, mut descr, mut is_fortran, mut shape) = (Text(text), None, None, None);
    text.takes("{").then_some(()).ok_or("it is not a dict")?;
    text.items("}", |text| {
        let key = text.string()?;
        text.takes(":").then_some(()).ok_or("a colon is missing")?;
        match key {
            b"descr" => descr = Some(text.descr()?),
            b"fortran_order" => is_fortran = Some(text.truth()?),
            b"shape" => shape = Some(text.shape()?),
            _ => return Err("it has an unknown key"),
        }
        Ok(())
    })?;
    text.0.trim_ascii().is_empty().then_some(()).ok_or("something follows the dict")?;
    let (((descr, has_objects), is_fortran), shape) =
        descr.zip(is_fortran).zip(shape).ok_or("it lacks descr, fortran_order or shape")?;
    Ok(Header { descr, has_objects, is_fortran, shape })
}
