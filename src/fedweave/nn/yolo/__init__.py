"""A compact one-stage detector in the manner of YOLO. Boxes are `x1, y1, x2, y2` in pixels."""

from fedweave.nn.yolo.boxes import best_boxes, non_maximum_suppression
from fedweave.nn.yolo.loss import detection_loss
from fedweave.nn.yolo.network import MULTIPLE, Detector

__all__ = ["MULTIPLE", "Detector", "best_boxes", "detection_loss", "non_maximum_suppression"]
