//! Parses an OBJ file in two passes: a quick scan that counts and cuts it into chunks, and then the
//! chunks in parallel.

use std::collections::{BTreeSet, HashMap};

use glam::{DVec3, Vec2, Vec3};
use idlegrid_files::{Result, refuse};
use rayon::prelude::*;

use super::text::{Lines, Words};
use crate::import::budget::Budget;
use crate::import::files::quoted;
use crate::scene::is_traceable;

const CHUNK_BYTES: usize = 1 << 20;
/// A model that is farther than this from the origin is parsed relative to its first vertex.
const FAR_OUT: f64 = 1000.0;
const MAX_MATERIALS: usize = 65_536;
/// The most corners in a face. Triangulating a concave one can take quadratic time.
const MAX_CORNERS: usize = 16_384;

/// Indices from 0 of a position, a texture coordinate and a normal; the last two may be [`NONE`].
pub type Corner = [u32; 3];
pub const NONE: u32 = u32::MAX;

pub enum Statement {
    /// A face with this many corners.
    Face(u32),
    /// A `usemtl`, with the material's number in [`Prescan::materials`].
    Material(u32),
    /// A smoothing group; 0 turns smoothing off.
    Smoothing(u32),
}

/// Where a chunk begins.
#[derive(Clone, Copy)]
struct ChunkStart<'a> {
    lines: Lines<'a>,
    /// The numbers of positions, texture coordinates and normals before the chunk.
    counts: [u32; 3],
}

/// What the first pass over a file finds.
pub struct Prescan<'a> {
    /// The text of each `mtllib`.
    pub libraries: BTreeSet<String>,
    /// The materials, numbered in the order of first use.
    pub materials: HashMap<String, u32>,
    pub undrawn: BTreeSet<&'static str>,
    /// Positions are stored relative to this point. Georeferenced models lie so far out that 32-bit
    /// floats are too coarse for them.
    pub origin: DVec3,
    /// The start of each chunk, and then the end of the file.
    starts: Vec<ChunkStart<'a>>,
}

#[derive(Default)]
pub struct Vertices {
    pub positions: Vec<Vec3>,
    /// The colours of the positions, as the file has them. The list may be shorter than
    /// `positions`.
    pub colours: Vec<Vec3>,
    /// Texture coordinates, whose origin is the top left of an image.
    pub uvs: Vec<Vec2>,
    pub normals: Vec<Vec3>,
}

#[derive(Default)]
pub struct Faces {
    pub statements: Vec<Statement>,
    pub corners: Vec<Corner>,
}

impl<'a> Prescan<'a> {
    pub fn of(file: &'a [u8]) -> Result<Self> {
        let mut at = ChunkStart { lines: Lines::new(file), counts: [0; 3] };
        let mut starts = vec![at];
        let mut materials = HashMap::new();
        let mut libraries = BTreeSet::new();
        let mut undrawn = BTreeSet::new();
        let mut first = None;
        while let Some((keyword, mut words)) = at.lines.statement() {
            match keyword {
                b"v" => {
                    at.counts[0] += 1;
                    // Some programs write an unused vertex at the origin first.
                    if first.is_none() {
                        first = position(&mut words)
                            .filter(|&point| point != DVec3::ZERO && is_traceable(point));
                    }
                }
                b"vt" => at.counts[1] += 1,
                b"vn" => at.counts[2] += 1,
                b"mtllib" => _ = libraries.insert(words.file_name()),
                b"usemtl" => {
                    let next = materials.len() as u32;
                    materials.entry(words.name()).or_insert(next);
                }
                b"p" | b"l" => _ = undrawn.insert("an OBJ file's points and lines"),
                b"curv" | b"surf" => _ = undrawn.insert("free-form curves and surfaces"),
                _ => {}
            }
            if materials.len().max(libraries.len()) > MAX_MATERIALS {
                refuse!("the scene is too large: it names more than {MAX_MATERIALS} materials");
            }
            if starts[starts.len() - 1].lines.rest.len() - at.lines.rest.len() >= CHUNK_BYTES {
                starts.push(at);
            }
        }
        starts.push(at);
        let origin = first.filter(|point| point.abs().max_element() > FAR_OUT).unwrap_or_default();
        Ok(Self { libraries, materials, undrawn, origin, starts })
    }

    /// The second pass. Returns all the vertices, and the faces of each chunk.
    pub fn read(&self, budget: &Budget) -> Result<(Vertices, Vec<Faces>)> {
        let totals = self.starts[self.starts.len() - 1].counts;
        if totals[0] == 0 {
            refuse!("it is not an OBJ file, or it is empty: it has no vertices");
        }
        budget.spend(totals.into_iter().map(u64::from).sum(), 2 * size_of::<Vec3>())?;
        let read = |ends: &[ChunkStart]| {
            let mut reader = ChunkParser { prescan: self, totals, counts: ends[0].counts, budget };
            let mut lines = ends[0].lines;
            let mut chunk = Default::default();
            while lines.rest.len() > ends[1].lines.rest.len()
                && let Some((keyword, words)) = lines.statement()
            {
                let read = reader.statement(keyword, words, &mut chunk);
                read.map_err(|error| error.within(format_args!("line {}", lines.number)))?;
            }
            let faces: &Faces = &chunk.1;
            let count =
                faces.statements.iter().filter(|next| matches!(next, Statement::Face(_))).count();
            budget.spend_triangles((faces.corners.len() - 2 * count) as u64)?;
            Ok(chunk)
        };
        let chunks = self.starts.par_windows(2).map(read).collect::<Result<Vec<_>>>()?;

        let mut all = Vertices::default();
        let mut faces = Vec::new();
        for (vertices, chunk) in chunks {
            if !vertices.colours.is_empty() {
                all.colours.resize(all.positions.len(), Vec3::ONE);
                all.colours.extend(vertices.colours);
            }
            all.positions.extend(vertices.positions);
            all.uvs.extend(vertices.uvs);
            all.normals.extend(vertices.normals);
            faces.push(chunk);
        }
        Ok((all, faces))
    }
}

struct ChunkParser<'a> {
    prescan: &'a Prescan<'a>,
    totals: [u32; 3],
    counts: [u32; 3],
    budget: &'a Budget,
}

fn vector(words: &mut Words) -> Option<Vec3> {
    Some(Vec3::new(words.number()?, words.number()?, words.number()?))
}

fn position(words: &mut Words) -> Option<DVec3> {
    Some(DVec3::new(words.number()?, words.number()?, words.number()?))
}

impl ChunkParser<'_> {
    fn statement(
        &mut self,
        keyword: &[u8],
        mut words: Words,
        (vertices, faces): &mut (Vertices, Faces),
    ) -> Result<()> {
        match keyword {
            b"v" => {
                let position = match self.prescan.origin {
                    DVec3::ZERO => vector(&mut words),
                    origin => position(&mut words).map(|point| (point - origin).as_vec3()),
                };
                let Some(position) = position else { refuse!("a vertex needs three numbers") };
                if let Some(colour) = vector(&mut words) {
                    vertices.colours.resize(vertices.positions.len(), Vec3::ONE);
                    vertices.colours.push(colour);
                }
                vertices.positions.push(position);
                self.counts[0] += 1;
            }
            b"vt" => {
                let Some(u) = words.number() else {
                    refuse!("a texture coordinate needs a number")
                };
                vertices.uvs.push(Vec2::new(u, 1.0 - words.number().unwrap_or(0.0)));
                self.counts[1] += 1;
            }
            b"vn" => {
                let Some(normal) = vector(&mut words) else {
                    refuse!("a normal needs three numbers")
                };
                vertices.normals.push(normal);
                self.counts[2] += 1;
            }
            b"f" => self.face(words, faces)?,
            b"usemtl" => {
                faces.statements.push(Statement::Material(self.prescan.materials[&words.name()]))
            }
            b"s" => faces.statements.push(Statement::Smoothing(match words.next() {
                Some(b"on") => 1,
                word => word.and_then(integer).map_or(0, |group| group as u32),
            })),
            _ => {}
        }
        Ok(())
    }

    fn face(&self, words: Words, faces: &mut Faces) -> Result<()> {
        let before = faces.corners.len();
        for word in words.take(MAX_CORNERS + 1) {
            faces.corners.push(self.corner(word)?);
        }
        match faces.corners.len() - before {
            ..3 => faces.corners.truncate(before),
            count @ 3..=MAX_CORNERS => {
                // Charge for the quadratic time of triangulating.
                if count > 4 {
                    self.budget.spend(count as u64, count)?;
                }
                faces.statements.push(Statement::Face(count as u32));
            }
            _ => refuse!("a face has at most {MAX_CORNERS} corners"),
        }
        Ok(())
    }

    fn corner(&self, word: &[u8]) -> Result<Corner> {
        let mut corner = [NONE; 3];
        for (kind, written) in word.split(|&byte| byte == b'/').take(3).enumerate() {
            // Some programs write indices of texture coordinates or normals that the file does not
            // have.
            if kind > 0 && (self.totals[kind] == 0 || matches!(written, b"" | b"0")) {
                continue;
            }
            let Some(number) = integer(written) else {
                refuse!("{} is not the corner of a face", quoted(&String::from_utf8_lossy(word)));
            };
            let index = if number < 0 { i64::from(self.counts[kind]) + number } else { number - 1 };
            if !(0..self.totals[kind].into()).contains(&index) {
                let what = ["vertex", "texture", "normal"][kind];
                let total = self.totals[kind];
                refuse!("{what} index {number} is out of range (the file has {total})");
            }
            corner[kind] = index as u32;
        }
        Ok(corner)
    }
}

fn integer(word: &[u8]) -> Option<i64> {
    let (sign, digits) = match word {
        [b'-', digits @ ..] => (-1, digits),
        [b'+', digits @ ..] | digits => (1, digits),
    };
    let add =
        |sum: i64, digit: &u8| digit.is_ascii_digit().then(|| 10 * sum + i64::from(digit - b'0'));
    (1..=18).contains(&digits.len()).then_some(sign * digits.iter().take(18).try_fold(0, add)?)
}
