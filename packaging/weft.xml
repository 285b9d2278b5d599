<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-weft-project">
    <comment>Weft project</comment>
    <sub-class-of type="application/json"/>
    <icon name="weft"/>
    <glob pattern="*.weftproj"/>
  </mime-type>
  <mime-type type="application/x-onnx">
    <comment>ONNX model</comment>
    <glob pattern="*.onnx"/>
  </mime-type>
  <mime-type type="text/x-weft-script">
    <comment>Weft Script</comment>
    <sub-class-of type="text/plain"/>
    <glob pattern="*.weft"/>
  </mime-type>
</mime-info>
