"""Pictures with boxes: Pascal VOC, YOLO text and COCO files, read into one form and written from it."""
