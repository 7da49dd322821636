pub mod input;
pub mod model;
#[cfg(test)]
mod testing;
