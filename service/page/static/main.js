// Each module looks after its own part of the page.

import "./contact.js";
import "./cells.js";
import "./events.js";
import "./devices.js";
import "./timing_advance.js";
import "./hints.js";
