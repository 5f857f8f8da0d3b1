mod algorithms;
mod placer;
mod ring;
