mod budget;
mod model;
