"""From statements to loop nests: fusion, loop order, vectors, tiles and memory."""
