"""Object detection, with a compact one-stage detector in the manner of YOLO. Boxes are `x1, y1, x2, y2` in pixels."""
