/* Compiles every kernel for the instruction set whose file includes this one. */
#include "lanes.h"
#include "tile.h"

#include "linear.h"
#include "rows.h"
#include "attention.h"

const Isa ISA = {ISA_NAME, TILE_ROWS, PANEL, pack, linear, rms_norm, take, store_keys, attend};
